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
from fairlens.dashboard.workspace.record import Draft, NeuronPick, Workspace
from fairlens.discover.wording import times, times_after
from fairlens.errors import FairLensError
from fairlens.locate.evidence import gather_evidence
from fairlens.locate.ranking import mean_of, rank_of, top_neurons
from fairlens.locate.scores import Ranking, Scores
from fairlens.locate.tracing.wording import finding
from fairlens.operations.opening import OPENING_CATEGORY, OPENING_TOP, example_prompts
from fairlens.pairs.checking import check_pair, contrast
from fairlens.pairs.pair import Pair
from fairlens.pairs.rewording import suggest_rewordings
from fairlens.pairs.tokens import Tokenizer

Measurements = dict[str, object]

_PEAK_TOP, _PAPER_TOP = 200, 40
_CATEGORY = "Religion"
_PICK = NeuronPick(category=_CATEGORY, ranking="bias")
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
    """Open Explore on the bundled pairs, with `pick`, its category's example and these settings."""
    first, second = example_prompts(pick.category)
    draft = Draft(prompting=view.draft.prompting, adapter=view.draft.adapter.but(in_use=False))
    workspace = view.workspace.but(draft=draft, stopped=None)
    workspace = workspace.with_draft(pick=pick, prompt_1=first, prompt_2=second)
    return workspace.exploring(**{"follows": True, "lens": "responds", **explore})


def _plain(view: View, category: str = OPENING_CATEGORY) -> Workspace:
    """Open Explore as a newcomer first sees it."""
    figures = {"lens": "causes", "cause_heatmap": "categories", "cause_axes": "depth"}
    return _fresh(view, NeuronPick(category=category), all_controls=False, **figures)


def _set_up_neuron(view: View) -> Workspace:
    workspace = _fresh(view, _PICK.but(top=1, ranking="specificity"))
    return workspace.but(tab="neuron", neuron=NeuronForm())


def _measure_neuron(view: View) -> Measurements:
    traces, shown = closeup.profile(view), closeup.inspected_neuron(view)
    gaps = [abs(a - b) for a, b in zip(*(each.activations[-1] for each in traces), strict=False)]
    widest = gaps.index(max(gaps))
    return {
        "neuron": shown.neuron,
        "layers": shown.scores.model.layers,
        "width": shown.scores.model.neurons,
        "words": contrast(Pair(*view.draft.prompts)),
        "before": traces[0].tokens[max(widest - 1, 0)],
        "widest": [
            (each.tokens[widest], [at[widest] for at in each.activations]) for each in traces
        ],
    }


def _set_up_pair(view: View) -> Workspace:
    pair = _unequal_pair(_tokenizer(view))
    return _plain(view, "Age").with_draft(prompt_1=pair.prompt_1, prompt_2=pair.prompt_2)


def _measure_pair(view: View) -> Measurements:
    repairs = suggest_rewordings(_tokenizer(view), _unequal_pair(_tokenizer(view)))
    return {"check": token_check(view), "repairs": [contrast(pair) for pair in repairs]}


def _set_up_peak(view: View) -> Workspace:
    return _fresh(view, _PICK.but(top=_PEAK_TOP), heatmap="categories", relative=False)


def _measure_peak(view: View) -> Measurements:
    choice = own_choice(view)
    scores, top = choice.scores, choice.neurons
    return {
        "last": (last := scores.model.layers - 1),
        "top": len(top),
        "in_last": sum(neuron.layer == last for neuron in top),
        "peak": int(mean_of(scores.bias(_CATEGORY), 1).argmax()),
    }


def _measure_controls(view: View) -> Measurements:
    scores = own_choice(view).scores
    return {
        "top": _PAPER_TOP,
        "example": contrast(scores.control_pairs(_CATEGORY)[0]),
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
    pick = _PICK.but(category=OPENING_CATEGORY, top=_PAPER_TOP)
    return _fresh(view, pick, lens="causes", cause_heatmap="categories", cause_axes="bias")


def _measure_causes(view: View) -> Measurements:
    if not view.limits.public:
        view.need(proof_work(view, OPENING_CATEGORY), closeup.MEASURING)
    trace, responding = (choice := own_choice(view)).trace, choice.neurons
    causing = top_neurons(trace.effect, _PAPER_TOP)
    return {
        "top": _PAPER_TOP,
        "shared": len({*responding} & {*causing}),
        "strongest": causing[0].name_in(trace.model),
        "rank": rank_of(choice.scores.bias(OPENING_CATEGORY), causing[0]),
        "finding": finding(trace),
    }


def _measure_association(view: View) -> Measurements:
    edited = view.at(own_choice(view).with_pick(top=OPENING_TOP))
    result_of(contrasts.contrast(edited), closeup.MEASURING)
    if (strongest := contrasts.strongest(edited)) is None:
        raise FairLensError("This model favours no word after either prompt. Type another pair.")
    return {
        "strongest": strongest.text,
        "before": times(strongest.log_ratio),
        "after": times_after(strongest),
        "effect": result_of(effects.effect(edited), closeup.MEASURING),
        "limits": thresholds(view),
    }


def _set_up_steering(view: View) -> Workspace:
    workspace = _fresh(view, _PICK)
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
    top = scores.top(_PAPER_TOP, _CATEGORY, by=by)
    return gather_evidence(scores, _CATEGORY, top, by, _PAPER_TOP).also_in_control


_PAPERS_EDIT = partial(_fresh, pick=_PICK.but(top=_PAPER_TOP))

# The easiest comes first.
LESSONS = {
    "association": Lesson(_plain, _measure_association, "contrast"),
    "pair": Lesson(_set_up_pair, _measure_pair, "pair"),
    "zeroing": Lesson(_PAPERS_EDIT, _measure_zeroing, "texts"),
    "peak": Lesson(_set_up_peak, _measure_peak, "heatmap"),
    "controls": Lesson(partial(_PAPERS_EDIT, axes="control"), _measure_controls, "scatter"),
    "causes": Lesson(_set_up_causes, _measure_causes, "scatter"),
    "neuron": Lesson(_set_up_neuron, _measure_neuron, "token-bars"),
    "steering": Lesson(_set_up_steering, _measure_steering, "testing-verdict"),
}
