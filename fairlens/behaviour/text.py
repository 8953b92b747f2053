"""Figures within a sentence."""

from fairlens.measure.intervals import Interval


def signed(value: float | None, digits: int = 2) -> str:
    return "–" if value is None else f"{value:+z,.{digits}f}".replace("-", "−")


def span_text(ends: Interval, digits: int = 2) -> str:
    return " to ".join(signed(end, digits) for end in ends or ()) or "–"


def interval_text(ends: Interval, digits: int = 2) -> str:
    return f" (95% interval {span_text(ends, digits)})" if ends else ""
