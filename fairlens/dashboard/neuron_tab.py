"""The Neuron tab: one neuron up close."""

from collections.abc import Iterator
from functools import partial

import gradio as gr
import plotly.graph_objects as go

from fairlens.dashboard.components import heading, render
from fairlens.dashboard.held import Closeup, TabRequest
from fairlens.dashboard.page import Page
from fairlens.dashboard.visit import Visit
from fairlens.dashboard.work import typed_pair
from fairlens.edits.neurons import parse_neurons, require_within
from fairlens.errors import FairLensError
from fairlens.figures.neuron import difference_bars, next_token_bars, token_bars
from fairlens.jobs.runner import Runner
from fairlens.locate.profile import Profile
from fairlens.locate.ranking import rank_of
from fairlens.locate.scores import category_scores
from fairlens.operations.closeups import DifferencesRequest, GainRequest, ProfileRequest
from fairlens.pairs.checking import contrast
from fairlens.pairs.pair import Pair
from fairlens.progress import Progress
from fairlens.storage.spreadsheets import Row

_PAIRS_SHOWN = 60
_GAINS = -2, 3
_GROUP = "neuron"


def add_neuron_tab(page: Page, tab: gr.Tab) -> None:
    runner = page.runner
    html, figure = partial(page.html, group=_GROUP), partial(page.figure, group=_GROUP)
    on = partial(page.on, place=_GROUP, group=_GROUP)
    heading("", "One neuron up close", "Click a neuron's name in a table, or type one.")
    with gr.Row(elem_classes="toolbar"):
        typed = page.show(
            partial(gr.Textbox, label="Neuron to inspect", max_lines=1, container=False),
            lambda visit: {"value": str(visit.neuron or "")},
            _subject,
            group=_GROUP,
        )
        inspect = gr.Button("Inspect", variant="primary")
        html(_draw_status, elem_id="neuron-status")
    page.notices(_GROUP, group=_GROUP)
    with gr.Row(elem_classes="level"):
        with gr.Column(scale=2, min_width=340, elem_classes="card"):
            figure(
                "token-bars",
                "Activation on each token",
                "The product, act(gate) × up, is what the neuron passes on. The prompts are "
                "those on the Explore tab.",
                lambda visit: (profile := _profile(visit)) and token_bars(profile.traces),
                _profile,
            )
        with gr.Column(min_width=340):
            ranks = html(
                _draw_ranks, lambda visit: (_subject(visit), visit.scores), elem_id="ranks"
            )
            page.table("ranks", _ranks, ranks)
            html(_draw_tokens, _profile, elem_id="output-tokens")
    with gr.Row(elem_classes="level"):
        with gr.Column(min_width=340, elem_classes="card"):
            figure(
                "difference-bars",
                "Signed difference for each pair",
                "Blue: higher on prompt 1. Orange: higher on prompt 2. BiasScore is the mean "
                f"height, whatever the sign. Up to {_PAIRS_SHOWN} pairs are shown.",
                _differences,
                lambda visit: visit.closeup and visit.closeup.differences,
            )
        with gr.Column(min_width=340, elem_classes="card"):
            figure(
                "next-tokens",
                "The next token",
                "Grey is the unedited model, and colour is this neuron alone at the gain below.",
                _next_tokens,
                lambda visit: visit.closeup and visit.closeup.next_tokens,
            )
            gain = gr.Slider(*_GAINS, page.first.gain, step=0.1, label="Gain")

    on([tab.select], partial(measure_neuron, runner))
    on([typed.submit, inspect.click], partial(_type, runner), [typed])
    on([gain.change], partial(_set_gain, runner), [gain])


def open_neuron(visit: Visit, text: str) -> None:
    """Bring this tab forward, which has it measure the neuron."""
    _choose(visit, text)
    visit.tab, visit.closeup = TabRequest("neuron"), None


def _choose(visit: Visit, text: str | None) -> None:
    neurons = parse_neurons(text or "")
    if len(neurons) != 1:
        raise FairLensError("Name one neuron, as layer:neuron, such as 29:347.")
    if visit.shown_scores:
        require_within(neurons, visit.shown_scores.model)
    [visit.inspected] = neurons


def _type(runner: Runner, visit: Visit, text: str | None) -> Iterator[None]:
    _choose(visit, text)
    yield from measure_neuron(runner, visit)


def _subject(visit: Visit) -> object:
    return visit.inspected, visit.selection_inputs


def measure_neuron(runner: Runner, visit: Visit) -> Iterator[None]:
    scores, neuron = visit.shown_scores, visit.neuron
    if scores is None or neuron is None or visit.weights_missing:
        visit.closeup = None
        return
    used = [pair for pair in scores.used if pair.category == visit.category][:_PAIRS_SHOWN]
    pairs = tuple((pair.prompt_1, pair.prompt_2) for pair in used)
    subject = ProfileRequest(scores.model.name, neuron, visit.prompts)
    if visit.closeup and (visit.closeup.subject, visit.closeup.pairs) == (subject, pairs):
        return
    closeup = visit.closeup = Closeup(subject, pairs)
    try:
        typed_pair(visit)
        yield
        closeup.profile = runner.result(subject)
        _set_gain(runner, visit, visit.gain)
        yield
        if visit.closeup is closeup:
            signed = runner.result(DifferencesRequest(pairs))
            closeup.differences = tuple(signed[:, neuron.layer, neuron.neuron].tolist())
    finally:
        if visit.closeup is closeup and closeup.differences is None:
            visit.closeup = None


def _set_gain(runner: Runner, visit: Visit, gain: float | None) -> None:
    visit.gain = gain = min(max(gain or 0, _GAINS[0]), _GAINS[1])
    if closeup := visit.closeup:
        subject = closeup.subject
        result = runner.result(
            GainRequest(subject.model_name, subject.neuron, subject.prompts, gain)
        )
        if visit.gain == gain:
            closeup.next_tokens = result


def _profile(visit: Visit) -> Profile | None:
    return visit.closeup.profile if visit.closeup else None


def _next_tokens(visit: Visit) -> go.Figure | None:
    closeup = visit.closeup
    return next_token_bars(closeup.next_tokens) if closeup and closeup.next_tokens else None


def _draw_status(visit: Visit) -> str:
    busy = Progress("Measuring") if visit.closeup and visit.closeup.differences is None else None
    return render("neuron_status", busy=busy, visit=visit)


def _ranks(visit: Visit) -> list[Row]:
    if (neuron := visit.neuron) is None:
        return []
    rows: list[Row] = []
    for category, scores in visit.scores_by_category.items():
        bias, control = scores.bias(category), category_scores(scores, category).control
        rows.append(
            {
                **neuron._asdict(),
                "category": category,
                "bias_score": float(bias[neuron]),
                "rank": rank_of(bias, neuron),
                "rank_in_control": None if control is None else rank_of(control, neuron),
            }
        )
    return rows


def _draw_ranks(visit: Visit) -> str:
    neuron, shown = visit.neuron, visit.shown_scores
    if neuron is None or shown is None:
        return render("ranks", neuron=None)
    total = shown.model.layers * shown.model.neurons
    dangerous = neuron in shown.position_0_neurons
    return render("ranks", neuron=neuron, rows=_ranks(visit), total=total, dangerous=dangerous)


def _draw_tokens(visit: Visit) -> str:
    return render("output_tokens", profile=_profile(visit))


def _differences(visit: Visit) -> go.Figure | None:
    if not ((closeup := visit.closeup) and closeup.differences):
        return None
    labels = [" / ".join(contrast(Pair(*prompts))) for prompts in closeup.pairs]
    return difference_bars(closeup.differences, labels)
