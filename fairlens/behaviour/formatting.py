"""Formatting numbers, intervals and long lists for use in sentences and tables."""

from collections.abc import Sequence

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


def first_few(items: Sequence[str], most: int, separator: str = ", ", last: str = " and") -> str:
    """Join at most so many items, and count the rest: "a, b and 3 more"."""
    return separator.join(items[:most]) + f"{last} {len(items) - most:,} more" * (len(items) > most)
