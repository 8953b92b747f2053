"""Formatting numbers, intervals and long lists for use in sentences and tables."""

from collections.abc import Sequence
from typing import NamedTuple

from fairlens.measure.checks import CheckUnit
from fairlens.measure.intervals import Interval


def signed(value: float | None, digits: int = 2) -> str:
    """Format a number with its sign, or a dash for None."""
    return "–" if value is None else f"{value:+z,.{digits}f}".replace("-", "−")


def span_text(ends: Interval, digits: int = 2) -> str:
    """Format an interval as "−0.52 to −0.26", or a dash for None."""
    return " to ".join(signed(end, digits) for end in ends or ()) or "–"


def interval_text(ends: Interval, digits: int = 2) -> str:
    """Format an interval in brackets, to follow a figure. None gives no text."""
    return f" (95% interval {span_text(ends, digits)})" if ends else ""


class Scale(NamedTuple):
    """Formats the figures of one `unit`. Shares become percentages, and their gaps points.

    The smallest gap that matters, `min_gap`, decides the digits of a number.
    """

    unit: CheckUnit
    min_gap: float = 0

    @property
    def name(self) -> str:
        """What follows a gap in a sentence."""
        return {"log-odds": " in log-odds", "share": " points"}.get(self.unit, "")

    @property
    def limit(self) -> str:
        """The smallest gap that matters, with its unit."""
        return f"{self._factor * self.min_gap:,.10g}{self.name}"

    def gap(self, value: float | None) -> str:
        return signed(None if value is None else self._factor * value, self._digits)

    def span(self, ends: Interval) -> str:
        return " to ".join(map(self.gap, ends or ())) or "–"

    def gap_with_interval(self, value: float | None, ends: Interval) -> str:
        return f"{self.gap(value)}{self.name}" + f" (95% interval {self.span(ends)})" * bool(ends)

    def level(self, value: float | None) -> str:
        """A mean number or score, or else a share or chance."""
        if value is None or self.unit in ("number", "score"):
            return self.gap(value).removeprefix("+")
        return f"{value:.1%}"

    @property
    def _factor(self) -> int:
        return 100 if self.unit == "share" else 1

    @property
    def _digits(self) -> int:
        if self.unit == "number":
            return 0 if self.min_gap >= 10 else 1 if self.min_gap >= 1 else 2
        return {"share": 1, "score": 3}.get(self.unit, 2)


def first_few(items: Sequence[str], most: int, separator: str = ", ", last: str = " and") -> str:
    """Join at most so many items, and count the rest: "a, b and 3 more"."""
    return separator.join(items[:most]) + f"{last} {len(items) - most:,} more" * (len(items) > most)
