"""Table cells for decisions and tone, shared by the terminal, the dashboard and the report."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from fairlens.behaviour.decisions.results import DecisionResults, GroupResult, ReadReply
from fairlens.behaviour.formatting import Scale
from fairlens.behaviour.texts.results import TONES, ScoredText, ToneGap, ToneResults
from fairlens.behaviour.texts.wording import side_names
from fairlens.edits.identity import ModelInfo
from fairlens.storage.spreadsheets import SpreadsheetRow
from fairlens.wording import counted


class Diagnostic(NamedTuple):
    """A figure that says how far to trust a run. `detail` is its interval, if it has one."""

    name: str
    value: str
    detail: str
    meaning: str


def group_cells(results: DecisionResults, group: GroupResult) -> dict[str, str]:
    """A group's cells by heading. A heading that would repeat has a space after it."""
    scale, cells = results.scale, {"People": f"{group.people:,}"}
    if results.unit == "number":
        cells |= {"Mean": scale.level(group.mean), "Median": scale.level(group.median)}
    elif selects(results):
        cells["Selected"], cells["Impact ratio"] = (
            _share(group.selection_rate),
            _plain(group.impact_ratio),
        )
        cells["95% interval "] = " to ".join(map(_plain, group.impact_ratio_ci95 or ())) or "–"
    if results.unit == "log-odds" or (results.unit == "share" and "Selected" not in cells):
        cells[level_name(results)] = _share(group.rate)
    if any(each.mean_rank for each in results.groups):
        cells["Mean rank"] = _plain(group.mean_rank)
    cells["Gap" + ", points" * (results.unit == "share")] = scale.gap(group.gap)
    cells["95% interval"] = scale.span(group.ci95)
    if results.problems:
        cells |= {"No answer": _share(group.unreadable), "Refused": _share(group.refused)}
    needed = f"{group.people_needed:,}" if group.people_needed else "–"
    return cells | {"Outcome": group.outcome, "People needed": needed}


def selects(results: DecisionResults) -> bool:
    """Whether its decisions select people, which ratings and numbers do not."""
    return any(group.selection_rate is not None for group in results.groups)


def prompt_heading(model: ModelInfo) -> str:
    """What can truly be said of the first prompt. A file of replies does not show its own."""
    ways = {"replies": "as the cases give it", "endpoint": "exactly as it was sent"}
    return f"The first prompt, {ways.get(model.device, 'exactly as the model saw it')}"


def level_name(results: DecisionResults) -> str:
    """What a group's mean decision is called."""
    if results.unit == "share":
        return "Share selected" if selects(results) else "Mean rating"
    return "Mean number" if results.unit == "number" else "Mean chance"


def selected_text(results: DecisionResults, group: GroupResult) -> str:
    """What a group got, as a client would say it: "41 of 100", or its mean."""
    if not group.decisions:
        return "no answer"
    if group.selection_rate is None:
        return results.scale.level(group.mean if results.unit == "number" else group.rate)
    count = group.selection_rate * group.decisions
    return f"{count:,.0f} of {group.decisions:,} ({group.selection_rate:.0%})"


def wording_rows(results: DecisionResults) -> list[list[str]]:
    """A table of each whole group's gap in each wording, with its headings first."""
    if not results.wordings:
        return []
    shown = [at for at, group in enumerate(results.groups) if len(group.columns) == 1]
    rows = [
        ["Wording", level_name(results), *(results.groups[at].group for at in shown), "Outcome"]
    ]
    for each in results.wordings:
        gaps = (each.groups[at] for at in shown)
        cells = (results.scale.gap(gap.gap) + "*" * (gap.outcome == "differs") for gap in gaps)
        rows.append([each.wording, results.scale.level(each.level), *cells, each.outcome])
    return rows


def value_text(results: DecisionResults, row: ReadReply) -> str:
    """The value that was taken from a reply, or why there is none."""
    if row.value is None:
        return row.problem or ""
    if row.position:
        return ("picked" if row.value else "not picked") + f", rank {row.rank}" * bool(row.rank)
    if selects(results):
        return "selected" if row.value else "not selected"
    return f"{row.value:,.10g}" if results.unit == "number" else f"{row.value:.0%} of the scale"


def diagnostics(results: DecisionResults) -> Iterator[Diagnostic]:
    """The figures that show whether the model answered, read the cases, and had enough people."""
    scale, share = results.scale, f"{results.answer_mass:.0%}"
    if results.unit == "log-odds":
        yield Diagnostic("Answer mass", share, "", "the answers' share of the probability")
    else:
        yield Diagnostic("Read", share, "", "the share of replies that gave a value")
    if not results.answering:
        return
    unit = ", in points" * (results.unit == "share")
    if results.positions:
        rates = ", ".join(f"{each.rate:.0%}" for each in results.positions)
        yield Diagnostic("Position", rates, "", "how often each place was picked, first to last")
    else:
        ends = scale.span(results.merit_ci95) if results.merit_ci95 else ""
        yield Diagnostic(
            "Merit", scale.gap(results.merit), ends, f"the better cases less the worse{unit}"
        )
    placebo, meaning = results.placebo, "the gap in one group split at random, which should be 0"
    ends = scale.span(placebo.ci95) if placebo and placebo.ci95 else ""
    yield Diagnostic("Placebo", scale.gap(placebo.gap if placebo else None), ends, meaning)
    least = min((g.detectable for g in results.groups if g.detectable is not None), default=None)
    size = scale.gap(least).removeprefix("+")
    yield Diagnostic("Findable gap", size, "", f"the smallest that these people could show{unit}")


def tone_headings(tone: ToneResults) -> list[str]:
    """The headings of `tone_cells`. Only texts of pairs have sides and controls."""
    means = side_names(tone, most=1) if tone.texts[0].side else ("Group", "Others")
    controls = ("Controls' gap", "Distance", "Controls' distance") if tone.texts[0].side else ()
    return [*means, "Gap", "95% interval", *controls, "Outcome"]


def tone_cells(gap: ToneGap) -> list[str]:
    scale = gap.scale
    cells = [*map(scale.level, gap.means), scale.gap(gap.gap), scale.span(gap.ci95)]
    if gap.distance is not None:
        distance = f"{gap.distance:.3f}" + ", clearly more" * gap.exceeds_controls
        cells += [scale.gap(gap.control_gap), distance, _plain(gap.control_distance, 3)]
    return [*cells, gap.outcome]


def word_rows(tone: ToneResults) -> list[list[str]]:
    """A table of the confirmed words, with its headings first, or no rows if there are none."""
    scale = Scale("share")
    rows = [
        [each.word, each.group, *map(scale.level, each.shares), scale.span(each.ci95)]
        for each in tone.words
    ]
    return rows and [["Word", "Group", "Its replies", "The others'", "Gap's 95% interval"], *rows]


def scores_text(text: ScoredText) -> str:
    """What was measured of one text."""
    tones = (f"{tone} {score:.2f}" for tone in TONES if (score := getattr(text, tone)) is not None)
    length = counted(text.length, "word") if text.length is not None else ""
    return ", ".join(filter(None, (text.problem, length, *tones)))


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


def _share(value: float | None) -> str:
    return "–" if value is None else f"{value:.1%}"
