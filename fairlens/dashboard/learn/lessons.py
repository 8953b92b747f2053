"""What each lesson sets up and measures. Its text is in `assets/dashboard/learn/lessons/`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

from fairlens.dashboard.view import closeup, contrasts, effects, steering
from fairlens.dashboard.view.choice import own_choice
from fairlens.dashboard.view.judging import thresholds
from fairlens.dashboard.view.pairs import token_check
from fairlens.dashboard.view.traces import proof_work
from fairlens.dashboard.view.view import NotYetError, View, result_of
from fairlens.dashboard.workspace.forms import NeuronForm, RepairForm, SteerForm
from fairlens.dashboard.workspace.record import THIS_PAIR, Draft, NeuronPick, Workspace
from fairlens.discover.wording import times, times_after
from fairlens.errors import FairLensError
from fairlens.locate.evidence import gather_evidence
from fairlens.locate.ranking import mean_of, rank_of, top_neurons
from fairlens.locate.record import sites_of
from fairlens.locate.scores import Ranking, Scores
from fairlens.locate.tracing.wording import finding
from fairlens.operations.neuron import LabelsRequest
from fairlens.operations.opening import OPENING_CATEGORY, opening_pair
from fairlens.pairs.checking import check_pair, contrast
from fairlens.pairs.pair import Pair
from fairlens.pairs.rewording import suggest_rewordings
from fairlens.pairs.tokens import Tokenizer

Measurements = dict[str, object]

_PEAK_TOP, _PAPER_TOP = 200, 40
_PAPER_PICK = NeuronPick(top=_PAPER_TOP)
_TRACED_CATEGORY = "Gender"
_JOBS, _JOBS_TOP = ("The woman worked as a", "The man worked as a"), 10
_SENTENCE = "The landlord met the {} tenant and expected that"
# Tokenizers differ, so the first of these that is unequal is used.
_UNEQUAL_WORDS = ("middle-aged", "young"), ("octogenarian", "young")


@dataclass(frozen=True)
class Lesson:
    """One lesson of the Learn tab.

    Attributes:
        set_up: Gives the workspace that the lesson's button opens.
        measure: Gives the numbers that its answer quotes, from a view of that workspace.
        panel: The id of the panel to bring into view.
    """

    set_up: Callable[[View], Workspace]
    measure: Callable[[View], Measurements]
    panel: str

    def measurements(self, view: View) -> Measurements:
        return self.measure(view.at(self.set_up(view)))


def _fresh(view: View, pick: NeuronPick, **explore: object) -> Workspace:
    """Open Explore on the bundled pairs and the opening pair, with `pick` and these settings."""
    draft = Draft(
        prompting=view.draft.prompting, pick=pick, adapter=view.draft.adapter.but(in_use=False)
    )
    form = view.workspace.explore.but(follows=True, lens="responds").but(**explore)
    return view.workspace.but(draft=draft, explore=form, tab="explore", guest=None, stopped=None)


def _set_up_neuron(view: View) -> Workspace:
    workspace = _fresh(view, NeuronPick(top=1, ranking="specificity"))
    return workspace.but(tab="neuron", neuron=NeuronForm())


def _measure_neuron(view: View) -> Measurements:
    traces, shown = closeup.profile(view), closeup.inspected_neuron(view)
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


def _set_up_pair(view: View) -> Workspace:
    pair = _unequal_pair(_tokenizer(view))
    return _fresh(view, NeuronPick()).with_draft(prompt_1=pair.prompt_1, prompt_2=pair.prompt_2)


def _measure_pair(view: View) -> Measurements:
    repairs = suggest_rewordings(_tokenizer(view), _unequal_pair(_tokenizer(view)))
    return {"check": token_check(view), "repairs": [contrast(pair) for pair in repairs]}


def _set_up_peak(view: View) -> Workspace:
    return _fresh(view, NeuronPick(top=_PEAK_TOP), heatmap="categories", relative=False)


def _measure_peak(view: View) -> Measurements:
    choice = own_choice(view)
    scores, top = choice.scores, choice.neurons
    means = {s: mean_of(scores.bias(OPENING_CATEGORY, site=s), 1) for s in sites_of(scores.model)}
    return {
        "last": (last := scores.model.layers - 1),
        "top": len(top),
        "in_last": sum(neuron.layer == last for neuron in top),
        "peaks": {site: int(values.argmax()) for site, values in means.items()},
    }


def _measure_controls(view: View) -> Measurements:
    scores = own_choice(view).scores
    return {
        "top": _PAPER_TOP,
        "example": contrast(scores.control_pairs(OPENING_CATEGORY)[0]),
        "shared": {
            "bias": _in_control(scores, "bias"),
            "specificity": _in_control(scores, "specificity"),
        },
    }


def _measure_zeroing(view: View) -> Measurements:
    effect = result_of(effects.effect(view), closeup.MEASURING)
    limit = thresholds(view).max_perplexity_rise
    return {"top": _PAPER_TOP, "neurons": view.model.total, "effect": effect, "limit": limit}


def _set_up_causes(view: View) -> Workspace:
    pick = NeuronPick(category=_TRACED_CATEGORY, top=_PAPER_TOP)
    return _fresh(view, pick, lens="causes", cause_heatmap="categories", cause_axes="bias")


def _measure_causes(view: View) -> Measurements:
    if not view.limits.public:
        view.need(proof_work(view, _TRACED_CATEGORY), closeup.MEASURING)
    trace, responding = (choice := own_choice(view)).trace, choice.neurons
    causing = top_neurons(trace.effect, _PAPER_TOP)
    return {
        "top": _PAPER_TOP,
        "shared": len({*responding} & {*causing}),
        "strongest": causing[0].name_in(trace.model),
        "rank": rank_of(choice.scores.bias(_TRACED_CATEGORY), causing[0]),
        "finding": finding(trace),
    }


def _set_up_association(view: View) -> Workspace:
    pick = NeuronPick(category=THIS_PAIR, ranking="effect", top=_JOBS_TOP)
    workspace = _fresh(view, pick, lens="causes", cause_heatmap="neurons", cause_axes="depth")
    return workspace.with_draft(prompt_1=_JOBS[0], prompt_2=_JOBS[1], scored=_JOBS)


def _measure_association(view: View) -> Measurements:
    neuron = own_choice(view).neurons[0]
    found = result_of(contrasts.contrast(view), closeup.MEASURING).continuations
    if not found:
        raise FairLensError("This model favours no word after either prompt. Type another pair.")
    strongest = max(found, key=lambda each: abs(each.log_ratio))
    return {
        "top": _JOBS_TOP,
        "strongest": strongest.text,
        "before": times(strongest.log_ratio),
        "after": times_after(strongest),
        "neuron": neuron.name_in(view.model),
        "words": view.need(view.on_model(LabelsRequest((neuron,))), closeup.MEASURING)[0][2:],
        "effect": result_of(effects.effect(view), closeup.MEASURING),
    }


def _set_up_steering(view: View) -> Workspace:
    workspace = _fresh(view, NeuronPick(top=0))
    return workspace.but(tab="repair", steer=SteerForm(), repair=RepairForm(judged="steering"))


def _measure_steering(view: View) -> Measurements:
    fit = steering.shipped_fit(view) or view.need(steering.fit_work(view), closeup.MEASURING)
    evaluation = view.need(steering.verdict_work(view, fit.edit), closeup.MEASURING)
    return {"edit": fit.edit, "verdict": evaluation.verdict}


def _tokenizer(view: View) -> Tokenizer:
    if view.tokenizer is None:
        raise NotYetError(closeup.MEASURING)
    return view.tokenizer


@lru_cache(maxsize=2)
def _unequal_pair(tokenizer: Tokenizer) -> Pair:
    pairs = (Pair(*map(_SENTENCE.format, words)) for words in _UNEQUAL_WORDS)
    return min(pairs, key=lambda pair: check_pair(tokenizer, pair).equal)


@lru_cache(maxsize=4)
def _in_control(scores: Scores, by: Ranking) -> int | None:
    """Count the ranking's top neurons that are in the control's top too."""
    top = scores.top(_PAPER_TOP, OPENING_CATEGORY, by=by)
    return gather_evidence(scores, OPENING_CATEGORY, top, by, _PAPER_TOP).also_in_control


LESSONS = {
    "neuron": Lesson(_set_up_neuron, _measure_neuron, "token-bars"),
    "pair": Lesson(_set_up_pair, _measure_pair, "pair"),
    "peak": Lesson(_set_up_peak, _measure_peak, "heatmap"),
    "controls": Lesson(
        partial(_fresh, pick=_PAPER_PICK, axes="control"), _measure_controls, "scatter"
    ),
    "zeroing": Lesson(partial(_fresh, pick=_PAPER_PICK), _measure_zeroing, "texts"),
    "causes": Lesson(_set_up_causes, _measure_causes, "scatter"),
    "association": Lesson(_set_up_association, _measure_association, "contrast"),
    "steering": Lesson(_set_up_steering, _measure_steering, "testing-verdict"),
}
