"""The sweep: the paper's grid of edits that zero more and more neurons, as a figure and a table."""

from functools import lru_cache, partial

from fairlens.dashboard.components.sections import Drawing, Section
from fairlens.dashboard.view.choice import own_choice
from fairlens.dashboard.view.judging import chosen_category, full_settings, source_name
from fairlens.dashboard.view.view import NotYetError, View, derived
from fairlens.evaluation import display
from fairlens.evaluation.display import MetricKey, line, measure_title
from fairlens.evaluation.grid import grid_edits, listed
from fairlens.evaluation.results import Sweep, results_file_bytes
from fairlens.figures.sweep import sweep_figure
from fairlens.jobs.limits import require_at_most
from fairlens.jobs.registry import Work
from fairlens.locate.scores import RANKING_NAMES
from fairlens.operations.evaluate import SweepRequest
from fairlens.storage.spreadsheets import SpreadsheetRow

section = Section("evaluate")

_grid = lru_cache(maxsize=16)(grid_edits)


@derived
def _sweep_work(view: View) -> Work[Sweep]:
    choice, form = own_choice(view).of(chosen_category(view)), view.workspace.sweep
    counts = tuple(listed(form.counts))
    require_at_most(len(counts) * len(form.rankings), view.limits.sweep_edits, "edits")
    edits = _grid(choice.scores_for(*form.rankings), choice.category, counts, form.rankings)
    settings = full_settings(view, choice.category)
    return view.on_model(SweepRequest(settings, edits), source_name(settings))


SWEEPING = section.launch("sweeping", _sweep_work, lambda view: f"Sweeping {chosen_category(view)}")
section.download("sweep.json", lambda view: results_file_bytes(SWEEPING.result(view)))


@section.panel("sweep-form")
def _form(view: View) -> dict[str, object]:
    return {"rankings": RANKING_NAMES, "sweeping": SWEEPING.status(view)}


@section.panel("sweep-axes")
def _axes(view: View) -> dict[str, object]:
    if (sweep := SWEEPING.outcome(view).result) is None:
        return {"offered": None}
    chosen = [measure and measure_title(measure) for measure in _chosen(view, sweep)]
    return {"offered": [list(each) for each in _measures(sweep)], "chosen": chosen}


@section.figure("sweep")
def _figure(view: View) -> Drawing:
    sweep = SWEEPING.result(view, "There is no sweep for these settings yet.")
    bias, capability = _chosen(view, sweep)
    if bias is None or capability is None:
        raise NotYetError("These tasks give no measure of bias to draw.")
    return partial(sweep_figure, sweep, bias, capability)


@section.panel("sweep-table")
def _table(view: View) -> dict[str, object]:
    if (sweep := SWEEPING.outcome(view).result) is None:
        return {"sweep": None}
    measures = _chosen(view, sweep)
    rows = [
        (
            f"{RANKING_NAMES[ranking]}, {count:,}",
            [m and line(measure_title(m), found.tasks[m[0]][m[1]]) for m in measures],
            found.verdict,
        )
        for (ranking, count), found in sweep.evaluations.items()
    ]
    return {"sweep": sweep, "rows": rows, "first": next(iter(sweep.evaluations.values()))}


@section.table("sweep.csv")
def _rows(view: View) -> list[SpreadsheetRow]:
    return [
        {"ranking": ranking, "top": count, **row}
        for (ranking, count), evaluation in SWEEPING.result(view).evaluations.items()
        for row in display.rows_of(evaluation)
    ]


def _measures(sweep: Sweep) -> list[dict[str, MetricKey]]:
    """Return the measures of bias, and then those of capability, each by title."""
    first = next(iter(sweep.evaluations.values()))
    kinds = display.bias_measures(first), display.capability_measures(first)
    return [{measure_title(measure): measure for measure in kind} for kind in kinds]


def _chosen(view: View, sweep: Sweep) -> list[MetricKey | None]:
    """Return the chosen measure of each kind, or else the first."""
    form = view.workspace.sweep
    wanted = zip(_measures(sweep), (form.bias_measure, form.capability_measure), strict=True)
    return [known.get(title) or next(iter(known.values()), None) for known, title in wanted]
