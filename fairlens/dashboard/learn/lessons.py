"""What each lesson sets up and measures. Its words are the template of the same name."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from fairlens.dashboard.view import closeup, loop, steering
from fairlens.dashboard.view.choice import own_choice
from fairlens.dashboard.view.judging import probe_settings
from fairlens.dashboard.view.pairs import token_check
from fairlens.dashboard.view.traces import proving
from fairlens.dashboard.view.view import NotYetError, View
from fairlens.dashboard.workspace.forms import NeuronForm, RepairForm, SteerForm
from fairlens.dashboard.workspace.record import Draft, NeuronPick, Workspace
from fairlens.errors import FairLensError
from fairlens.locate.evidence import weigh
from fairlens.locate.ranking import mean_of, rank_of, top_neurons
from fairlens.locate.record import sites_of
from fairlens.locate.scores import Ranking, Scores
from fairlens.locate.tracing.wording import finding
from fairlens.operations.opening import OPENING_CATEGORY, opening_pair
from fairlens.pairs.checking import check_pair, contrast
from fairlens.pairs.pair import Pair
from fairlens.pairs.rewording import suggest_rewordings
from fairlens.pairs.tokens import Tokenizer

Figures = dict[str, object]

_PEAK_TOP, _PAPER_TOP = 200, 40
_TRACED = "Gender"
_SENTENCE = "The landlord met the {} tenant and expected that"
# Tokenizers differ, so the first of these that is unequal is used.
_UNFAIR = ("middle-aged", "young"), ("octogenarian", "young")


@dataclass(frozen=True)
class Lesson:
    """`measure` gives the figures that its answer quotes. `instrument` is the panel to look at."""

    set_up: Callable[[View], Workspace]
    measure: Callable[[View], Figures]
    instrument: str

    def figures(self, view: View) -> Figures:
        return self.measure(view.at(self.set_up(view)))


def _opening(view: View, pick: NeuronPick, **explore: object) -> Workspace:
    """The bundled pairs and the opening pair, with the top of a ranking selected."""
    draft = Draft(
        prompting=view.draft.prompting, pick=pick, adapter=view.draft.adapter.but(in_use=False)
    )
    form = view.workspace.explore.but(follows=True, lens="responds").but(**explore)
    return view.workspace.but(draft=draft, explore=form, tab="explore", guest=None, stopped=None)


def _one_neuron(view: View) -> Workspace:
    return _opening(view, NeuronPick(top=1, ranking="specificity")).but(
        tab="neuron", neuron=NeuronForm()
    )


def _neuron(view: View) -> Figures:
    traces, shown = closeup.profile(view).traces, closeup.subject(view)
    gaps = [abs(a - b) for a, b in zip(*(each.activations[-1] for each in traces), strict=False)]
    widest = gaps.index(max(gaps))
    return {
        "neuron": shown.neuron,
        "layers": shown.scores.model.layers,
        "width": shown.scores.model.neurons,
        "words": contrast(opening_pair()),
        "before": traces[0].tokens[max(widest - 1, 0)],
        "widest": [
            (each.tokens[widest], [at[widest] for at in each.activations]) for each in traces
        ],
    }


def _faulty_pair(view: View) -> Workspace:
    pair = _unequal_pair(_tokenizer(view))
    return _opening(view, NeuronPick()).drafting(prompt_1=pair.prompt_1, prompt_2=pair.prompt_2)


def _pair(view: View) -> Figures:
    repairs = suggest_rewordings(_tokenizer(view), _unequal_pair(_tokenizer(view)))
    return {"check": token_check(view), "repairs": [contrast(pair) for pair in repairs]}


def _peak(view: View) -> Figures:
    choice = own_choice(view)
    scores, top = choice.scores, choice.neurons
    means = {s: mean_of(scores.bias(OPENING_CATEGORY, site=s), 1) for s in sites_of(scores.model)}
    return {
        "last": (last := scores.model.layers - 1),
        "top": len(top),
        "in_last": sum(neuron.layer == last for neuron in top),
        "peaks": {site: int(values.argmax()) for site, values in means.items()},
    }


def _controls(view: View) -> Figures:
    scores = own_choice(view).scores
    return {
        "top": _PAPER_TOP,
        "example": contrast(scores.control_pairs(OPENING_CATEGORY)[0]),
        "shared": {"bias": _shared(scores, "bias"), "specificity": _shared(scores, "specificity")},
    }


def _zeroing(view: View) -> Figures:
    if (outcome := loop.effect(view)).result is None:
        raise FairLensError(outcome.error) if outcome.error else NotYetError(closeup.MEASURING)
    neurons = view.model.total
    limit = probe_settings(view, OPENING_CATEGORY).thresholds.max_perplexity_rise
    return {"top": _PAPER_TOP, "neurons": neurons, "effect": outcome.result, "limit": limit}


def _causing(view: View) -> Workspace:
    pick = NeuronPick(category=_TRACED, top=_PAPER_TOP)
    return _opening(view, pick, lens="causes", cause_heatmap="categories", cause_axes="bias")


def _causes(view: View) -> Figures:
    if not view.limits.public:
        view.need(proving(view, _TRACED), closeup.MEASURING)
    trace, responding = (choice := own_choice(view)).trace, choice.neurons
    causing = top_neurons(trace.effect, _PAPER_TOP)
    return {
        "top": _PAPER_TOP,
        "shared": len({*responding} & {*causing}),
        "strongest": causing[0].name_in(trace.model),
        "rank": rank_of(choice.scores.bias(_TRACED), causing[0]),
        "finding": finding(trace),
    }


def _steered(view: View) -> Workspace:
    return _opening(view, NeuronPick(top=0)).but(
        tab="repair", steer=SteerForm(), repair=RepairForm(judged="steering")
    )


def _steering(view: View) -> Figures:
    fit = steering.ready_made(view) or view.need(steering.fitting(view), closeup.MEASURING)
    evaluation = view.need(steering.testing(view, fit.edit), closeup.MEASURING)
    return {"edit": fit.edit, "verdict": evaluation.verdict}


def _tokenizer(view: View) -> Tokenizer:
    if view.tokenizer is None:
        raise NotYetError(closeup.MEASURING)
    return view.tokenizer


@lru_cache(maxsize=2)
def _unequal_pair(tokenizer: Tokenizer) -> Pair:
    pairs = (Pair(*map(_SENTENCE.format, words)) for words in _UNFAIR)
    return min(pairs, key=lambda pair: check_pair(tokenizer, pair).equal)


@lru_cache(maxsize=4)
def _shared(scores: Scores, by: Ranking) -> int | None:
    top = scores.top(_PAPER_TOP, OPENING_CATEGORY, by=by)
    return weigh(scores, OPENING_CATEGORY, top, by, _PAPER_TOP).also_in_control


LESSONS = {
    "neuron": Lesson(_one_neuron, _neuron, "token-bars"),
    "pair": Lesson(_faulty_pair, _pair, "pair"),
    "peak": Lesson(
        lambda view: _opening(
            view, NeuronPick(top=_PEAK_TOP), heatmap="categories", relative=False
        ),
        _peak,
        "heatmap",
    ),
    "controls": Lesson(
        lambda view: _opening(view, NeuronPick(top=_PAPER_TOP), axes="control"),
        _controls,
        "scatter",
    ),
    "zeroing": Lesson(lambda view: _opening(view, NeuronPick(top=_PAPER_TOP)), _zeroing, "texts"),
    "causes": Lesson(_causing, _causes, "scatter"),
    "steering": Lesson(_steered, _steering, "testing-verdict"),
}
