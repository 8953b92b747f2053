"""Signed scores, which tell neurons that amplify a stereotype from those that suppress it."""

from functools import lru_cache, partial
from typing import Literal

import plotly.graph_objects as go

from fairlens.dashboard.components.sections import Drawing, Section
from fairlens.dashboard.view.choice import own_choice
from fairlens.dashboard.view.judging import probe_source
from fairlens.dashboard.view.pairs import pair_set
from fairlens.dashboard.view.scores import set_score_job
from fairlens.dashboard.view.steering import steered_category, steering_probes
from fairlens.dashboard.view.view import NotYetError, View, attempt, derived, refusal
from fairlens.dashboard.workspace.record import Workspace
from fairlens.edits.neurons import Neuron, parse_neurons
from fairlens.evaluation.grid import DEFAULT_TOPS
from fairlens.figures.steering import SignedAxes, attribution_scatter
from fairlens.figures.style import naming_experts
from fairlens.jobs.registry import Work
from fairlens.locate.ranking import top_neurons
from fairlens.locate.scores import Scores
from fairlens.locate.signed import SignedScores, probe_hashes, shipped_signed, stereotype_probes
from fairlens.operations.signed import SignedRequest
from fairlens.pairs.pair import Pair
from fairlens.storage.spreadsheets import SpreadsheetRow

section = Section("repair")

_AXES = {"bias": "BiasScore", "signed": "Signed BiasScore", "depth": "Layer"}

_stereotypes = lru_cache(maxsize=16)(stereotype_probes)
_shipped = lru_cache(maxsize=16)(shipped_signed)


def _probes(view: View) -> tuple[Pair, ...]:
    return _stereotypes(steering_probes(view), steered_category(view) or None)


def _signed_work(view: View) -> Work[SignedScores]:
    return view.on_model(SignedRequest(_probes(view)))


SIGNING = section.launch(
    "signing", _signed_work, lambda view: f"Measuring {steered_category(view)}"
)
section.simple_panel("attribution-view", axes=_AXES)


@derived
def _signed(view: View) -> SignedScores:
    """Return the signed scores that ship for the model, in any precision, or those measured."""
    shipped = _shipped(view.model.name, _probes(view))
    if shipped and shipped.model.revision == view.model.revision:
        return shipped
    return SIGNING.result(view, "These directions have not been measured yet.")


@section.panel("steered")
@section.panel("steered-pairs")
def _steered(view: View) -> dict[str, object]:
    return {
        "source": probe_source(view, view.workspace.steer.probes),
        "categories": steering_probes(view).categories,
        "category": steered_category(view),
    }


@section.figure("attribution")
def _attribution(view: View) -> Drawing:
    if attempt(_probes, view) is None:
        raise NotYetError("Directions need probes.")
    marked = attempt(lambda: own_choice(view).neurons) or ()
    tops = _paper_tops(view)
    top = tuple(tops[max(tops)]) if tops else ()
    axes, category = view.workspace.steer.axes, steered_category(view)
    return partial(_scatter, _signed(view), axes, _paper_scores(view), category, top, marked)


@section.panel("split")
def _split(view: View) -> dict[str, object]:
    return {
        "scores": attempt(_signed, view),
        "category": steered_category(view),
        "problem": refusal(_probes, view),
        "rows": attempt(_rows, view),
        "pairs": pair_set(view).name,
        "signing": SIGNING.status(view),
    }


@section.table("split.csv")
def _rows(view: View) -> list[SpreadsheetRow]:
    scores, columns = _signed(view), ("top", "amplifiers", "suppressors")
    return [
        dict(zip(columns, (count, *map(len, scores.split(top))), strict=True))
        for count, top in _paper_tops(view).items()
    ]


@section.action("point-signed")
def _point(
    view: View, figure: str, how: Literal["click", "add", "replace"], names: list[str], y: float
) -> Workspace:
    neurons, shown = parse_neurons(" ".join(names), view.model), probe_hashes(_signed(view))
    workspace = own_choice(view).with_pointed(how, neurons, shown, steered_category(view))
    return workspace.with_draft(guest=None)


def _paper_scores(view: View) -> Scores | None:
    scores = set_score_job(view).result
    return scores if scores and steered_category(view) in scores.categories else None


@derived
def _paper_tops(view: View) -> dict[int, list[Neuron]]:
    """Return the top neurons by BiasScore, for each of the paper's counts and for Top K."""
    if (scores := _paper_scores(view)) is None:
        return {}
    bias, counts = scores.bias(steered_category(view)), {*DEFAULT_TOPS, view.draft.pick.top}
    return {k: top_neurons(bias, k) for k in sorted(counts) if 0 < k <= scores.model.total}


def _scatter(
    signed: SignedScores,
    axes: SignedAxes,
    scores: Scores | None,
    category: str,
    top: tuple[Neuron, ...],
    marked: tuple[Neuron, ...],
) -> go.Figure:
    bias = scores.bias(category) if scores else None
    return naming_experts(attribution_scatter(signed, axes, bias, top, marked), signed.model)
