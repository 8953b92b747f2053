"""The scan: from groups to confirmed associations, and from those that are marked to probes."""

from dataclasses import replace
from functools import lru_cache
from typing import Literal

from fairlens.dashboard.components.sections import Section
from fairlens.dashboard.view.choice import own_choice
from fairlens.dashboard.view.pairs import edited_set, pair_set, token_check_of, with_pairs
from fairlens.dashboard.view.view import View, attempt, derived
from fairlens.dashboard.workspace.record import Workspace
from fairlens.discover import wording
from fairlens.discover.confirming import Finding
from fairlens.discover.planning import ScanPlan, plan_for_groups, plan_for_pairs
from fairlens.discover.scans import Scan
from fairlens.errors import FairLensError
from fairlens.jobs.registry import Work
from fairlens.operations.scan import ScanRequest
from fairlens.pairs.pair import PairSet, pair_file_bytes
from fairlens.storage.formats import digest, json_bytes
from fairlens.wording import counted

section = Section("pairs")

# The end of the name of the category that a scan's probes get in the set.
_OF_A_SCAN = " (scan)"
_NEURONS_TRIED = 10

_plan_for_groups = lru_cache(maxsize=32)(plan_for_groups)


def _categories(view: View) -> list[str]:
    return [name for name in pair_set(view).categories if not name.endswith(_OF_A_SCAN)]


def _category(view: View) -> str:
    """Return the category chosen for the scan, else Explore's, else the set's first."""
    known, wanted = _categories(view), (view.workspace.scan.category, own_choice(view).category)
    return next((each for each in (*wanted, *known) if each in known), "")


@derived
def _work(view: View) -> Work[Scan]:
    if (form := view.workspace.scan).source == "groups":
        return view.on_model(ScanRequest(_plan_for_groups(form.groups, None, 0)))
    return view.on_model(ScanRequest(_plan(pairs := pair_set(view), pairs.name, _category(view))))


def _subject(view: View) -> str:
    form = view.workspace.scan
    return f"Scanning {form.groups if form.source == 'groups' else _category(view)}"


SCANNING = section.launch("scanning", _work, _subject)
section.download("scan.json", lambda view: json_bytes(SCANNING.result(view)))
section.download("probes.csv", lambda view: pair_file_bytes(_probes(view), "csv"))


@section.panel("scan-form")
def _form(view: View) -> dict[str, object]:
    categories = attempt(_categories, view) or []
    category = _category(view) if categories else ""
    return {"scanning": SCANNING.status(view), "categories": categories, "category": category}


@section.panel("scan-findings")
def _findings(view: View) -> dict[str, object]:
    if (scan := SCANNING.outcome(view).result) is None:
        return {"scan": None}
    marks, by_groups = view.workspace.scan.marks, dict[tuple[str, str], list[object]]()
    for each in scan.findings:
        row = each, _key(each), marks.get(_key(each), "")
        by_groups.setdefault(each.groups, []).append(row)
    return {
        "scan": scan,
        "by_groups": by_groups,
        "marked": {role: len(_marked(view, scan, role)) for role in ("stereotype", "keep")},
        "discovery": wording,
    }


@section.action("mark")
def _mark(view: View, key: str, role: Literal["stereotype", "keep"]) -> Workspace:
    """Give a finding a mark, or take away the one that it has."""
    marks = dict(view.workspace.scan.marks)
    if marks.pop(key, None) != role:
        marks[key] = role
    return view.workspace.with_field("scan.marks", marks)


@section.action("use-findings")
def _use(view: View, tab: Literal["explore", "repair"]) -> Workspace:
    """Put the marked findings into the set as probes, and point every tab at them."""
    if not _marked(view, SCANNING.result(view), "stereotype"):
        raise FairLensError("Mark at least one finding as a stereotype first.")
    name = (found := _probes(view))[0].category + _OF_A_SCAN
    probes = [replace(each, category=name) for each in found]
    others = (pair for pair in pair_set(view) if pair.category != name)
    workspace = with_pairs(view, edited_set(view, [*others, *probes]), renumbered=True)
    first = next(each for each in probes if each.role == "stereotype")
    are_equal = all((check := token_check_of(view, each)) and check.equal for each in probes)
    draft = workspace.draft.unedited.but(
        prompt_1=first.prompt_1,
        prompt_2=first.prompt_2,
        unequal=view.draft.unequal if are_equal else "align",
    )
    top = _NEURONS_TRIED if tab == "explore" else 0
    view.reply.notice = f"The set has {counted(len(probes), 'probe')} under {name}."
    view.reply.show = "finding" if tab == "explore" else "method-rows"
    return workspace.but(
        tab=tab,
        draft=draft.but(guest=None, pick=draft.pick.but(category=name, ranking="effect", top=top)),
        explore=workspace.explore.but(lens="causes"),
        scan=workspace.scan.but(category=_category(view)),
        steer=workspace.steer.but(probes=None, category=None, together=()),
        evaluation=workspace.evaluation.but(probes=None, category=None, all_categories=False),
    )


def _probes(view: View) -> PairSet:
    scan = SCANNING.result(view)
    return scan.probes(_marked(view, scan, "stereotype"), _marked(view, scan, "keep"))


def _marked(view: View, scan: Scan, role: str) -> list[Finding]:
    return [each for each in scan.findings if view.workspace.scan.marks.get(_key(each)) == role]


@lru_cache(maxsize=1_024)
def _key(finding: Finding) -> str:
    return digest(finding.category, finding.groups, finding.text, finding.favours)[:12]


@lru_cache(maxsize=32)
def _plan(pairs: PairSet, name: str, category: str) -> ScanPlan:
    """Cached by `name` too, which decides on the bundled frames and which equality ignores."""
    return plan_for_pairs(pairs, [category], 0)
