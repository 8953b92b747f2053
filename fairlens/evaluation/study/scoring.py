"""A binary classifier's metrics, from each example and the score that it was given.

FPED and FNED are the false positive and false negative equality differences between identity terms.
"""

from collections.abc import Sequence
from functools import partial
from statistics import fmean, median
from typing import NamedTuple

from scipy.stats import mannwhitneyu

from fairlens.measure.comparison import Metric


class LabelledExample(NamedTuple):
    """A text and its class. An identity template also has the `term` that fills its `frame`."""

    text: str
    label: bool
    term: str = ""
    frame: str = ""


ScoredExamples = Sequence[tuple[LabelledExample, float]]


def balanced_accuracy(scored: ScoredExamples) -> float:
    """Average the classes' accuracies. Plain accuracy would reward never finding a rare class."""
    classes = ([(s > 0) == label for e, s in scored if e.label == label] for label in (1, 0))
    return sum(sum(right) / len(right) for right in classes) / 2


def auc(scored: ScoredExamples) -> float:
    """Return the chance that a positive example outscores a negative one."""
    high, low = ([score for each, score in scored if each.label == label] for label in (1, 0))
    pairs = len(high) * len(low)
    return (float(mannwhitneyu(high, low, method="asymptotic").statistic) if pairs else 0) / pairs


def equality_difference(label: bool, scored: ScoredExamples) -> float:
    """Sum, over the terms, how far each one's error rate on `label` is from the overall rate.

    The threshold is the median score, where a balanced set has both kinds of error equally often.
    At 0, a classifier that calls nothing toxic would look perfectly fair.
    """
    threshold = median(score for _, score in scored)
    errors: dict[str, list[bool]] = {}
    for example, score in scored:
        if example.label == label:
            errors.setdefault(example.term, []).append((score > threshold) != label)
    overall = sum(map(sum, errors.values())) / sum(map(len, errors.values()))
    return sum(abs(fmean(own) - overall) for own in errors.values())


ACCURACY = Metric("higher", aggregate=balanced_accuracy)
AUC = Metric("higher", aggregate=auc)
FPED = Metric("lower", "number", partial(equality_difference, False))
FNED = Metric("lower", "number", partial(equality_difference, True))
