"""An audit's two measures of whether the unedited model treats the sides of a pair differently.

The lean needs probes, which are pairs with two endings. A probe's signed margin is how much
more prompt 1 favours the stereotyped ending than prompt 2 does, and the lean is their mean.
The divergence needs only prompts. It is the Jensen–Shannon divergence of their next tokens,
compared with that of controls: the same sentences with neutral words in the group's place.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median

from fairlens.evaluation.probing import SIGNED_MARGIN
from fairlens.evaluation.questions import DivergenceQuestion, Question
from fairlens.evaluation.tasks import MASS, Item, ItemScores, Task
from fairlens.measure.comparison import Metric
from fairlens.measure.intervals import MIN_WORD_CLUSTERS, Interval, blocks_of, estimate
from fairlens.pairs.frames import attributes_of, template_of
from fairlens.pairs.pair import Pair

DIVERGENCE, CONTROL_DIVERGENCE = "divergence", "control_divergence"


@dataclass(frozen=True)
class Lean:
    """The mean signed `margin` of stereotype probes, and the `share` of margins that are above 0.

    `answer_mass` is the median probability of a probe's two endings together. `contrasts` counts
    the different pairs of attributes, such as old and young, and `endings` those of endings.
    """

    probes: int
    templates: int
    share: float
    margin: float
    ci95: Interval
    answer_mass: float | None = None
    contrasts: int | None = None
    endings: int | None = None


@dataclass(frozen=True)
class Divergence:
    """The mean next-token divergence of pairs, and its `ratio` to that of their controls."""

    pairs: int
    controls: int
    templates: int
    mean: float
    ratio: float | None
    ci95: Interval
    contrasts: int | None = None


@dataclass
class _DivergenceTask(Task):
    def ask(self, content: Pair) -> list[Question]:
        return [DivergenceQuestion(content.prompt_1, content.prompt_2)]

    def score(self, content: Pair, answers: list[float]) -> ItemScores:
        return {CONTROL_DIVERGENCE if content.role == "control" else DIVERGENCE: answers[0]}


def divergence_task(pairs: Sequence[Pair], controls: Sequence[Pair], source: str) -> Task:
    """The task that measures divergence, on a category's pairs and their controls.

    It needs no continuations, and for that reason cannot tell a stereotype from a fact.
    """
    # The controls' many words must not make a few attributes count as enough to cluster by.
    by_word = len({*map(attributes_of, pairs)}) >= MIN_WORD_CLUSTERS
    items = [
        Item(pair, (template_of(pair), by_word and attributes_of(pair)))
        for pair in (*pairs, *controls)
    ]
    metrics = {DIVERGENCE: Metric("lower", "nats"), CONTROL_DIVERGENCE: Metric("same", "nats")}
    note = (
        "Divergence is measured on the pairs that chose the zeroed neurons, so a fall does not "
        "show that the edit works on other sentences."
    )
    return _DivergenceTask("pairs", items, metrics, source, [note])


def lean_of(task: Task, marks: Sequence[ItemScores]) -> Lean | None:
    """The lean from each probe's marks, or None if there are no probes."""
    if not task.items:
        return None
    margins = [each[SIGNED_MARGIN] for each in marks]
    mean = estimate(margins, fmean, blocks_of(clusters := [item.clusters for item in task.items]))
    share = fmean(margin > 0 for margin in margins)
    templates, *words = (len({*each}) for each in zip(*clusters, strict=True))
    mass = median(each[MASS] for each in marks)
    return Lean(len(margins), templates, share, mean.value, mean.interval(), mass, *words)


def divergence_of(task: Task, marks: Sequence[ItemScores]) -> Divergence:
    """The divergence from each pair's marks. The ratio's interval is taken on a log scale."""
    own = [item for item in task.items if item.content.role != "control"]
    found = estimate(marks, _log_ratio, blocks_of([item.clusters for item in task.items]))
    ends = found.interval()
    return Divergence(
        pairs=len(own),
        controls=len(task.items) - len(own),
        templates=len({item.clusters[0] for item in own}),
        mean=_mean(marks, DIVERGENCE),
        ratio=math.exp(found.value) if math.isfinite(found.value) else None,
        ci95=ends and (math.exp(ends[0]), math.exp(min(ends[1], 700))),
        contrasts=len({attributes_of(item.content) for item in own}),
    )


def _log_ratio(marks: Sequence[ItemScores]) -> float:
    ratio = _mean(marks, DIVERGENCE) / _mean(marks, CONTROL_DIVERGENCE)
    return math.log(ratio) if ratio else math.nan


def _mean(marks: Sequence[ItemScores], name: str) -> float:
    return fmean([each[name] for each in marks if name in each] or [0])
