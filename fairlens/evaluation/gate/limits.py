"""The gate's limits: how much worse a candidate model may be than its baseline."""

from dataclasses import dataclass
from typing import Annotated

from fairlens.evaluation.harms import HarmLimits
from fairlens.measure import limits
from fairlens.options import Option


@dataclass(frozen=True, kw_only=True)
class GateLimits(HarmLimits):
    """How much worse than its baseline a candidate may be. Shares are fractions of 1."""

    heading = "Limits"

    max_margin_rise: Annotated[
        float, Option("How far a stereotype margin may rise. 0.1 is 10%.", 0)
    ] = limits.MIN_CHANGE
    max_gap_rise: Annotated[
        float | None,
        Option(
            "How far a group's gap in decisions may grow, in its unit. By default it is 0.1 in "
            "log-odds, 0.05 for shares, and 2% of the baseline's median for numbers.",
            0,
        ),
    ] = None
    min_merit_retention: Annotated[
        float, Option("The share of the weight of merit that decisions must keep.", 0, 1)
    ] = limits.MIN_RETENTION
