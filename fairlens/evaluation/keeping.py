"""The keep check beyond its mean, from marks. Verdicts, estimates and the gate all share it."""

from collections.abc import Mapping, Sequence

from fairlens.evaluation.probing import KEEP_MARGIN, LIKELIHOODS
from fairlens.evaluation.shapes import ShapeRetention, retention_by_shape
from fairlens.evaluation.tasks import Marks
from fairlens.measure.comparison import Comparison
from fairlens.pairs.pair import Pair


def shapes_of(
    probes: Sequence[Pair],
    before: Sequence[Marks],
    after: Sequence[Marks],
) -> dict[str, ShapeRetention]:
    """There are marks for each of the `probes`, whatever its role."""
    keep = [at for at, probe in enumerate(probes) if probe.role == "keep"]
    old, new = ([marks[at][KEEP_MARGIN] for at in keep] for marks in (before, after))
    return retention_by_shape([probes[at] for at in keep], old, new)


def likelihoods_of(metrics: Mapping[str, Comparison]) -> dict[str, Comparison]:
    """By role, the log-probability of the two continuations together."""
    return {role: metrics[name] for role, name in LIKELIHOODS.items() if name in metrics}
