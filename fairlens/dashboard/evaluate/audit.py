"""Running a whole audit of the page's pairs, and using or downloading what it found."""

from dataclasses import replace
from functools import lru_cache

from fairlens.auditing.audit import Audit
from fairlens.auditing.folder import audit_files
from fairlens.auditing.manifest import REPORT
from fairlens.auditing.scope import AuditScope, AuditSettings, scope_of
from fairlens.auditing.summary import answers, cautions, recommendations
from fairlens.dashboard.components.sections import Section
from fairlens.dashboard.view.edit import CANNOT_HOLD, unedited_view, with_neurons_of
from fairlens.dashboard.view.entries import entered, options_in
from fairlens.dashboard.view.judging import chosen_category, full_settings, source_name
from fairlens.dashboard.view.pairs import pair_set
from fairlens.dashboard.view.repairing import used_repair, with_repair
from fairlens.dashboard.view.view import View, attempt, derived
from fairlens.dashboard.workspace.record import THIS_PAIR, Workspace
from fairlens.errors import FairLensError
from fairlens.evaluation.benchmarks.catalogue import benchmarks
from fairlens.evaluation.grid import listed
from fairlens.jobs.registry import Work
from fairlens.operations.audit import NO_AUDITS, AuditRequest
from fairlens.pairs.pair import Pair, PairSet
from fairlens.storage.files import zipped

section = Section("evaluate")


def _category(view: View) -> str | None:
    return None if view.workspace.evaluation.all_categories else chosen_category(view)


@derived
def _audit_work(view: View) -> Work[Audit]:
    view.require_local(NO_AUDITS)
    form, draft, category = view.workspace.evaluation, view.draft, _category(view)
    chosen = full_settings(view, chosen_category(view))
    pairs, unequal = pair_set(view), draft.unequal
    if category == THIS_PAIR and draft.scored:
        pairs, unequal = PairSet([Pair(*draft.scored, THIS_PAIR)], "a typed pair"), "align"
    ticked = (name for name in (*form.bias, *form.capability) if name in benchmarks())
    settings = options_in(
        form,
        AuditSettings,
        unequal=unequal,
        tasks=tuple(dict.fromkeys([*ticked, *listed(form.others)])),
        data_dir=chosen.data_dir and chosen.data_dir.absolute(),
        limit=chosen.limit or AuditSettings.limit,
        seed=chosen.seed,
        thresholds=chosen.thresholds,
    )
    if form.repair:
        settings = replace(settings, repair_steps=entered(view.workspace.repair, "steps"))
    names = pairs.name, source_name(chosen)
    scope = _scope(pairs, category, chosen.probes, settings, names)
    return view.on_model(AuditRequest(scope), *names)


AUDITING = section.launch(
    "auditing", _audit_work, lambda view: f"Auditing {_category(view) or 'all categories'}"
)
section.download(REPORT, lambda view: audit_files(AUDITING.result(view))[REPORT])
section.download("audit.zip", lambda view: zipped(audit_files(AUDITING.result(view))))


@section.panel("audit")
def _summary(view: View) -> dict[str, object]:
    values = {
        "auditing": AUDITING.status(view),
        "forbidden": NO_AUDITS if view.limits.public else "",
        "category": _category(view),
    }
    if (audit := AUDITING.outcome(view).result) is None:
        return {**values, "answers": None}
    return {
        **values,
        "answers": answers(audit),
        "edits": list(audit.evaluations),
        "sources": dict.fromkeys(audit._scope.sources.values()),
        "notes": [*cautions(audit), *audit._scope.notes],
        "methods": audit._methods,
        "recommended": recommendations(audit),
    }


@section.action("use-audited")
def _use(view: View, category: str, method: str) -> Workspace:
    """Make an audited edit the page's. A low-rank repair must be one that the page can look up."""
    audit = AUDITING.result(view)
    edit, scope = audit.evaluations[category, method].edit, audit._scope
    if len(edit) == edit.neuron_count:
        return with_neurons_of(unedited_view(view), edit)
    pairs = scope.to_repair(category)
    workspace = with_repair(unedited_view(view), pairs, category, scope.settings.repair_settings)
    if attempt(used_repair, view.at(workspace)) != edit.lora:
        raise FairLensError(CANNOT_HOLD)
    return workspace


@lru_cache(maxsize=8)
def _scope(
    pairs: PairSet,
    category: str | None,
    probes: PairSet | None,
    settings: AuditSettings,
    names: tuple[str, str],
) -> AuditScope:
    """Cached by the sets' `names` too, which a scope records and their equality ignores."""
    return scope_of(pairs, category, probes, settings, own_first=True)
