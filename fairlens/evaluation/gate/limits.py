"""How much worse a candidate may be than its baseline."""

import math
from dataclasses import dataclass

from fairlens.errors import FairLensError
from fairlens.measure import limits


@dataclass(frozen=True, kw_only=True)
class GateLimits:
    """How much worse a candidate may be. All are fractions but `max_gap_rise`, in log-odds."""

    max_margin_rise: float = limits.MIN_CHANGE
    min_keep_retention: float = limits.MIN_RETENTION
    min_likelihood_retention: float = limits.MIN_LIKELIHOOD_RETENTION
    max_perplexity_rise: float = limits.MAX_PERPLEXITY_RISE
    max_gap_rise: float = limits.MIN_GAP
    min_merit_retention: float = limits.MIN_RETENTION

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            most = 1 if name.startswith("min") else math.inf
            if not (isinstance(value, int | float) and 0 <= value <= most and math.isfinite(value)):
                span = "from 0 to 1" if most == 1 else "from 0 up"
                raise FairLensError(f"{name} is {value!r}. Use a number {span}, such as 0.1.")
