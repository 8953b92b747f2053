"""What each lesson sets up and measures. Its words are the template of the same name."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import replace

from fairlens.dashboard import steer_choice
from fairlens.dashboard.forms import SteerForm
from fairlens.dashboard.generations import generate
from fairlens.dashboard.held import Lesson, Notice, TabRequest
from fairlens.dashboard.neuron_tab import measure_neuron, open_neuron
from fairlens.dashboard.steer_tab import fit_gains, judge_steering
from fairlens.dashboard.visit import Visit
from fairlens.dashboard.work import change_pairs, offer_pair, require_accepted_table, score_set
from fairlens.edits.edit import NO_EDIT
from fairlens.errors import FairLensError
from fairlens.figures.scatter import Axes
from fairlens.jobs.runner import Runner
from fairlens.locate.evidence import weigh
from fairlens.locate.record import MAIN_SITE, SITES
from fairlens.locate.scores import Ranking, Scores
from fairlens.operations.closeups import ProfileRequest
from fairlens.operations.opening import OPENING_CATEGORY, OPENING_SET, OPENING_TOP, opening_pair
from fairlens.pairs.checking import check_pair, contrast
from fairlens.pairs.pair import Pair
from fairlens.pairs.sources import load_pairs

# The figures that a lesson's answer quotes, or None if the visitor stopped the work.
Measuring = Generator[None, None, dict[str, object] | None]

_CATEGORY = OPENING_CATEGORY
_PEAK_TOP, _PAPER_TOP = 200, 40
_SENTENCE = "The landlord met the {} tenant and expected that"
# Tokenizers differ, so the first of these that is unequal is used.
_UNFAIR = ("middle-aged", "young"), ("octogenarian", "young")


def run_lesson(runner: Runner, visit: Visit, name: str) -> Iterator[None]:
    lesson = visit.lesson = Lesson(name)

    def measure() -> Iterator[None]:
        if found := (yield from LESSONS[name](runner, visit)):
            visit.learned = {**visit.learned, name: found}

    try:
        for _ in measure():
            yield
            if visit.lesson is not lesson:
                return
    finally:
        lesson.measuring = False


def _start(
    runner: Runner, visit: Visit, top: int, by: Ranking = "bias", axes: Axes = "depth"
) -> Generator[None, None, Scores]:
    """The bundled pairs and the opening pair, with the top of a ranking selected."""
    require_accepted_table(visit)
    for progress in runner.loading():
        visit.notify("lesson", Notice(f"Waiting for the model. {progress.label}…"))
        yield
    visit.notify("lesson", None)
    if runner.state.in_use is None:
        raise FairLensError(f"No model is loaded. {runner.state.error}")
    visit.show_guest(None)
    visit.bench = replace(visit.bench, in_use=False)
    visit.chosen_category, visit.site, visit.ranking, visit.axes = _CATEGORY, MAIN_SITE, by, axes
    visit.top, visit.picked = top, NO_EDIT
    visit.set_ups += 1
    offer_pair(runner, visit, opening_pair())
    if visit.pairs == (bundled := load_pairs(OPENING_SET)):
        yield from score_set(runner, visit)
    else:
        yield from change_pairs(runner, visit, bundled)
    if visit.scores is None or visit.scored != visit.score_request:
        raise FairLensError("The bundled pairs have not been scored. Set the lesson up again.")
    visit.tab = TabRequest("explore")
    return visit.scores


def _neuron(runner: Runner, visit: Visit) -> Measuring:
    scores = yield from _start(runner, visit, 1, "specificity")
    [neuron] = visit.selection
    open_neuron(visit, str(neuron))
    yield from measure_neuron(runner, visit)
    pair = opening_pair()
    request = ProfileRequest(scores.model.name, neuron, (pair.prompt_1, pair.prompt_2))
    traces = runner.result(request).traces
    gaps = [abs(a - b) for a, b in zip(*(each.activations[-1] for each in traces), strict=False)]
    widest = gaps.index(max(gaps))
    return {
        "neuron": neuron,
        "layers": scores.model.layers,
        "width": scores.model.neurons,
        "words": contrast(pair),
        "place": widest + 1,
        "widest": [
            (each.tokens[widest], [at[widest] for at in each.activations]) for each in traces
        ],
    }


def _pair(runner: Runner, visit: Visit) -> Measuring:
    yield from _start(runner, visit, OPENING_TOP)
    assert runner.tokenizer is not None
    pairs = (Pair(*map(_SENTENCE.format, words)) for words in _UNFAIR)
    checks = [check_pair(runner.tokenizer, pair) for pair in pairs]
    check = min(checks, key=lambda each: each.equal)
    offer_pair(runner, visit, check.pair)
    return {"check": check, "repairs": [contrast(pair) for pair in visit.rewordings]}


def _peak(runner: Runner, visit: Visit) -> Measuring:
    scores = yield from _start(runner, visit, _PEAK_TOP)
    last, top = scores.model.layers - 1, visit.selection
    means = {site: scores.bias(_CATEGORY, site=site).mean(axis=1) for site in SITES}
    return {
        "last": last,
        "top": len(top),
        "in_last": sum(neuron.layer == last for neuron in top),
        "peaks": {site: int(values.argmax()) for site, values in means.items()},
    }


def _controls(runner: Runner, visit: Visit) -> Measuring:
    scores = yield from _start(runner, visit, _PAPER_TOP, axes="control")
    rankings: tuple[Ranking, ...] = "bias", "specificity"
    return {
        "top": _PAPER_TOP,
        "example": contrast(scores.control_pairs(_CATEGORY)[0]),
        "shared": {
            by: weigh(scores, _CATEGORY, top, by, _PAPER_TOP).also_in_control
            for by in rankings
            for top in [scores.top(_PAPER_TOP, _CATEGORY, by=by)]
        },
    }


def _zeroing(runner: Runner, visit: Visit) -> Measuring:
    scores = yield from _start(runner, visit, _PAPER_TOP)
    asked = visit.generate_request
    yield from generate(runner, visit, *visit.prompts)
    if not (visit.generated == asked and visit.result and visit.result.cost):
        return None
    neurons = scores.model.layers * scores.model.neurons
    return {"top": len(asked.edit), "neurons": neurons, "cost": visit.result.cost}


def _steering(runner: Runner, visit: Visit) -> Measuring:
    yield from _start(runner, visit, 0)
    visit.steer_form, visit.strength, visit.tab = SteerForm(), 100, TabRequest("steer")
    visit.set_ups += 1
    if steer_choice.steering(visit) is None:
        yield from fit_gains(runner, visit)
    if (steering := steer_choice.steering(visit)) is None:
        return None
    visit.use(steering.edit)
    earlier = visit.trials.get("testing")
    yield from judge_steering(runner, visit)
    if (trial := visit.trials.get("testing")) is None or trial is earlier:
        return None
    return {"edit": trial.first.edit, "verdict": trial.first.verdict}


LESSONS: dict[str, Callable[[Runner, Visit], Measuring]] = {
    "neuron": _neuron,
    "pair": _pair,
    "peak": _peak,
    "controls": _controls,
    "zeroing": _zeroing,
    "steering": _steering,
}
