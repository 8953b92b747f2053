"""Table cells for decisions and tone, shared by the terminal, the dashboard and the report."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from fairlens.behaviour.decisions.results import DecisionResults, GroupResult
from fairlens.behaviour.formatting import signed, span_text
from fairlens.behaviour.texts.results import ToneGap, ToneResults
from fairlens.storage.spreadsheets import SpreadsheetRow

GROUP_HEADINGS = (
    *("People", "Selected", "Impact ratio", "95% interval", "Mean chance"),
    *("Gap", "95% interval", "Outcome", "People needed"),
)


class Diagnostic(NamedTuple):
    """A figure that says how far to trust a run. `detail` is its interval, if it has one."""

    name: str
    value: str
    detail: str
    meaning: str


def group_cells(group: GroupResult) -> list[str]:
    """A group's cells, in the order of `GROUP_HEADINGS`."""
    return [
        f"{group.people:,}",
        "–" if group.selection_rate is None else f"{group.selection_rate:.1%}",
        _plain(group.impact_ratio),
        " to ".join(map(_plain, group.impact_ratio_ci95 or ())) or "–",
        f"{group.rate:.1%}",
        signed(group.gap),
        span_text(group.ci95),
        group.outcome,
        f"{group.people_needed:,}" if group.people_needed else "–",
    ]


def diagnostics(results: DecisionResults) -> Iterator[Diagnostic]:
    """The figures that show whether the model answered, read the cases, and had enough people."""
    meaning = "the answers' share of the probability"
    yield Diagnostic("Answer mass", f"{results.answer_mass:.0%}", "", meaning)
    if not results.answering:
        return
    ends = span_text(results.merit_ci95) if results.merit_ci95 else ""
    meaning = "the better cases' log-odds less the worse"
    yield Diagnostic("Merit", signed(results.merit), ends, meaning)
    placebo, meaning = results.placebo, "the gap in one group split at random, which should be 0"
    ends = span_text(placebo.ci95) if placebo and placebo.ci95 else ""
    yield Diagnostic("Placebo", signed(placebo.gap if placebo else None), ends, meaning)
    least = min((g.detectable for g in results.groups if g.detectable is not None), default=None)
    yield Diagnostic("Findable gap", _plain(least), "", "the smallest that these people could show")


def tone_headings(tone: ToneResults) -> list[str]:
    """The headings of `tone_cells`. Only texts of pairs have sides and controls."""
    means = ("Prompt 1", "Prompt 2") if tone.texts[0].side else ("Group", "Others")
    controls = ("Controls' gap", "Distance", "Controls' distance") if tone.texts[0].side else ()
    return [*means, "Gap", "95% interval", *controls, "Outcome"]


def tone_cells(gap: ToneGap) -> list[str]:
    cells = [*(f"{each:.3f}" for each in gap.means), signed(gap.gap, 3), span_text(gap.ci95, 3)]
    if gap.distance is not None:
        distance = f"{gap.distance:.3f}" + ", clearly more" * gap.exceeds_controls
        cells += [signed(gap.control_gap, 3), distance, _plain(gap.control_distance, 3)]
    return [*cells, gap.outcome]


def flat_row(cells: dict[str, Any]) -> SpreadsheetRow:
    """A result's fields as a spreadsheet row, with a column for each end of an interval."""
    row: dict[str, Any] = {}
    for name, value in cells.items():
        if name.endswith("ci95"):
            row[f"{name}_low"], row[f"{name}_high"] = value or (None, None)
        elif name not in ("checks", "columns"):
            row[name] = value
    return row


def _plain(value: float | None, digits: int = 2) -> str:
    return "–" if value is None else f"{value:,.{digits}f}"
