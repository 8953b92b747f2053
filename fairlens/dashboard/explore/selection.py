"""The table of selected neurons, and the ways to change them that need no figure."""

from functools import lru_cache

from fairlens.dashboard.components.sections import Section
from fairlens.dashboard.view.choice import own_choice, require_usable, shown_choice
from fairlens.dashboard.view.closeup import labels_of, neuron_columns, with_neuron_tab
from fairlens.dashboard.view.edit import with_neurons_of
from fairlens.dashboard.view.entries import Upload, number, whole_number
from fairlens.dashboard.view.view import View, attempt
from fairlens.dashboard.workspace.record import MAX_TOP, NeuronPick, Workspace
from fairlens.edits.edit import Edit, edit_file_bytes
from fairlens.edits.gains import MAX_GAIN
from fairlens.errors import FairLensError
from fairlens.locate.evidence import Evidence, gather_evidence
from fairlens.locate.record import MAIN_SITE
from fairlens.locate.scores import CAUSAL, Scores, control_of
from fairlens.locate.tracing.units import unit_rows
from fairlens.locate.tracing.wording import ZEROING_DIFFERS
from fairlens.storage.spreadsheets import SpreadsheetRow

section = Section("explore")

_ROWS_SHOWN = 200
_SHARES = "share", "keep_share", "selective"

section.action("inspect")(with_neuron_tab)


@section.panel("selecting")
def _selecting(view: View) -> dict[str, object]:
    choice = shown_choice(view)
    edit = attempt(lambda: choice.edit)
    model = attempt(lambda: choice.scores.model)
    names = [each.name_in(model) if model else str(each) for each in (edit.gains if edit else ())]
    return {"top": choice.pick.top, "most": MAX_TOP, "names": names}


@section.panel("selection")
def _selection(view: View) -> dict[str, object]:
    choice, (rows, evidence) = shown_choice(view), _rows_and_evidence(view)
    neurons = sorted(choice.edit.gains)
    labels = labels_of(view, choice.scores.model, neurons)
    return {
        "rows": rows,
        "labels": dict(zip(neurons, labels, strict=False)),
        "shown": _ROWS_SHOWN,
        "ranking": choice.ranking,
        "evidence": evidence,
        "zeroing_differs": ZEROING_DIFFERS,
    }


@section.action("top")
def _top(view: View, typed: str) -> Workspace | None:
    choice, top = shown_choice(view), whole_number(typed, "Top K", 0, MAX_TOP)
    return None if top == choice.pick.top else choice.with_pick(top=top, edit=None)


@section.action("neurons")
def _type(view: View, typed: str) -> Workspace:
    choice = shown_choice(view)
    return choice.with_neurons(choice.parse(typed))


@section.action("remove")
def _remove(view: View, name: str) -> Workspace:
    choice = shown_choice(view)
    return choice.with_neurons(each for each in choice.neurons if [each] != choice.parse(name))


@section.action("gain")
def _set_gain(view: View, name: str, typed: str) -> Workspace | None:
    [neuron] = (choice := shown_choice(view)).parse(name)
    gains, gain = choice.edit.gains, number(typed, "A gain", -MAX_GAIN, MAX_GAIN)
    if gains.get(neuron, gain) == gain:
        return None
    origin = choice.edit.origin.changed_by_hand()
    return choice.with_edit(Edit(gains | {neuron: gain}).with_origin(origin))


@section.action("load-edit")
def _load(view: View, file: Upload) -> Workspace:
    edit = file.read(Edit.load, view.limits.file_bytes)
    workspace = with_neurons_of(view, edit)
    if edit.origin.category in own_choice(view).score_jobs:
        return workspace.with_field("draft.pick.category", edit.origin.category)
    return workspace


@section.action("adopt-guest")
def _adopt(view: View) -> Workspace:
    return with_neurons_of(view, shown_choice(view).edit)


@section.action("edit.json")
def _download(view: View) -> None:
    if not (edit := shown_choice(view).edit):
        raise FairLensError("Nothing is selected. Select at least one neuron first.")
    view.reply.downloads.append(("edit.json", edit_file_bytes(edit)))


@section.table("neurons.csv")
def _table(view: View) -> list[SpreadsheetRow]:
    choice = shown_choice(view)
    where = {"category": choice.category, "site": choice.site}
    return [{**row, **where} for row in _rows_and_evidence(view)[0]]


def _rows_and_evidence(view: View) -> tuple[list[SpreadsheetRow], Evidence]:
    choice = shown_choice(view)
    pick = choice.pick.but(category=choice.category, ranking=choice.ranking, site=choice.site)
    require_usable(choice.edit, choice.scores.model)
    return _rows(choice.scores_for(choice.ranking), pick, choice.edit)


@lru_cache(maxsize=64)
def _rows(scores: Scores, pick: NeuronPick, edit: Edit) -> tuple[list[SpreadsheetRow], Evidence]:
    """Make a row of scores for each selected neuron, the highest first if picked by hand."""
    category, site, gains = pick.category, pick.site, edit.gains
    evidence = gather_evidence(
        scores, category, neurons := list(gains), pick.ranking, pick.top, site
    )
    columns = {"bias_score": scores.bias(category, site=site)}
    if (control := control_of(scores, category)) is not None and site == MAIN_SITE:
        columns |= {"control": control, "specificity": scores.specificity(category)}
    if scores.has_importance:
        fairness = scores.fairness(category, site=site, alpha=pick.alpha, per_layer=pick.per_layer)
        columns |= {"importance": scores.importance(), "fairness_pruning_score": fairness}
    if evidence.stability is not None:
        columns["stability"] = evidence.stability
    if trace := scores.trace(category) if pick.ranking in CAUSAL else None:
        columns["effect"] = trace.effect
    if edit.origin.is_by_hand:
        neurons.sort(key=lambda neuron: -columns["effect" if trace else "bias_score"][neuron])
    units = unit_rows(trace, neurons) if trace else []
    rows: list[SpreadsheetRow] = [
        neuron_columns(neuron, scores.model)
        | {"gain": gains[neuron]}
        | {name: float(values[neuron]) for name, values in columns.items()}
        | {"position_0": int(neuron in evidence.position_0)}
        | {name: getattr(units[at], name) for name in _SHARES if units}
        for at, neuron in enumerate(neurons)
    ]
    return rows, evidence
