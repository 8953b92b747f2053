"""Settings as a visitor entered them, before they are checked."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

from fairlens.evaluation.verdict import Thresholds
from fairlens.repairs.steering.recipe import DEFAULT_NEURONS


@dataclass(frozen=True)
class EvaluationForm:
    """The Evaluate tab's settings, as they were entered."""

    bias: Sequence[str] = ()
    capability: Sequence[str] = ()
    probes: str = "builtin:en"
    limit: float | None = 100
    whole: bool = False
    others: str = ""
    seed: float | None = 0
    thresholds: tuple[float | None, ...] = astuple(Thresholds())


@dataclass(frozen=True)
class SteerForm:
    """The Steer tab's settings, as they were entered."""

    probes: str = "builtin:en"
    together: tuple[str, ...] = ()
    neurons: float | None = DEFAULT_NEURONS
    seed: float | None = 0
