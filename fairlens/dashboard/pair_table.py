"""The Pairs tab's table: editing the set, checking it, repairing it and saving it."""

from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

import gradio as gr
import pandas as pd

from fairlens.dashboard.components import panel, render
from fairlens.dashboard.held import Download, Notice
from fairlens.dashboard.page import Page
from fairlens.dashboard.scoring_status import add_scoring_status
from fairlens.dashboard.visit import Visit
from fairlens.dashboard.work import change_pairs, edited, require_accepted_table, score_set
from fairlens.errors import FairLensError
from fairlens.jobs.runner import Runner
from fairlens.pairs.checking import Flag, TokenCheck, check_pair
from fairlens.pairs.pair import FILE_FORMATS, PairSet, filled_columns, pair_file_bytes
from fairlens.pairs.records import pairs_from_records
from fairlens.pairs.rewording import suggest_rewordings
from fairlens.pairs.tokens import Tokenizer
from fairlens.storage.records import Record

_ROW, _TOKENS = "row", "tokens"
_WIDTHS = {_ROW: "64px", _TOKENS: "130px", "prompt_1": "400px", "prompt_2": "400px"}
_FLAGS = {
    Flag.IDENTICAL: "identical",
    Flag.UNEQUAL: "unequal",
    Flag.POSITION_0: "differs at position 0",
    Flag.TRAILING_SPACE: "trailing space",
    Flag.SEVERAL_SPANS: "several differences",
}
_FILTERED = Notice(
    "A column's filter is on, so the table may hide rows. They are still scored and saved. To see "
    "them, choose Clear filters in that column's menu."
)


def add_pair_table(page: Page) -> None:
    runner = page.runner

    def depends_on(visit: Visit) -> object:
        return visit.pairs, visit.pairs.name, id(runner.tokenizer)

    page.html(partial(_draw_summary, runner), depends_on, elem_id="pair-summary")
    with gr.Row(elem_classes="toolbar"):
        undo = page.show(
            partial(gr.Button, "Undo"),
            lambda visit: {"interactive": bool(visit.earlier_pairs or visit.table_fault)},
        )
        reword = gr.Button("Reword unequal pairs")
        empty = gr.Button("Start an empty set")
        save = gr.Button("Download as")
        file_format = gr.Dropdown(list(FILE_FORMATS), label="File format", container=False)
    page.notices("table")
    page.html(_draw_fault, elem_id="table-fault", elem_classes="optional")
    add_scoring_status(page, "set-status", scope=True)
    # Only the browser knows of a filter, which outlasts the set. The style sheet shows this.
    panel(render("notice", notice=_FILTERED), elem_id="table-filtered")
    table = page.show(
        partial(
            gr.Dataframe,
            label="Pairs",
            show_label=False,
            datatype="str",
            interactive=True,
            static_columns=[0, 1],
            wrap=True,
            buttons=[],
            max_height=560,
            elem_id="pair-table",
        ),
        partial(_table, runner),
        lambda visit: (depends_on(visit), visit.table_resets),
    )

    page.on([table.input], partial(_edit, runner), [table], place="table")
    page.on([undo.click], partial(_undo, runner), place="table")
    page.on([reword.click], partial(_reword, runner), place="table")
    page.on([empty.click], partial(_empty, runner), place="table")
    page.on([save.click], _download, [file_format], place="table")


def _checks(runner: Runner, visit: Visit) -> list[TokenCheck]:
    return [] if runner.tokenizer is None else _checked(runner.tokenizer, visit.pairs)


@lru_cache(4)
def _checked(tokenizer: Tokenizer, pairs: PairSet) -> list[TokenCheck]:
    return [check_pair(tokenizer, pair) for pair in pairs]


def _draw_summary(runner: Runner, visit: Visit) -> str:
    checks = _checks(runner, visit)
    flagged = {
        flag.advice: rows
        for flag in Flag
        if (rows := [row for row, check in enumerate(checks, start=1) if flag in check.flags])
    }
    return render("pair_summary", pairs=visit.pairs, checked=bool(checks), flagged=flagged)


def _draw_fault(visit: Visit) -> str:
    advice = "Until then the set stays as it was. Undo drops the changes since."
    notice = Notice(f"{visit.table_fault}\n{advice}", is_error=True)
    return render("notice", notice=notice if visit.table_fault else None)


def _table(runner: Runner, visit: Visit) -> dict[str, Any]:
    # The prompts come first, so that a phone shows them.
    columns = sorted(filled_columns(visit.pairs), key=lambda name: not name.startswith("prompt"))
    verdicts = [_verdict(check) for check in _checks(runner, visit)] or [""] * len(visit.pairs)
    rows = [
        [str(row), verdict, *(getattr(pair, column) for column in columns)]
        for row, (pair, verdict) in enumerate(zip(visit.pairs, verdicts, strict=True), start=1)
    ]
    headers = [_ROW, _TOKENS, *columns]
    # The last row is left blank for the next pair.
    value = pd.DataFrame([*rows, [""] * len(headers)], columns=headers)
    return {"value": value, "column_widths": [_WIDTHS.get(name, "185px") for name in headers]}


def _verdict(check: TokenCheck) -> str:
    counts = f"{len(check.tokens_1)} {'=' if check.equal else '≠'} {len(check.tokens_2)}"
    return ", ".join([counts, *(_FLAGS[flag] for flag in check.flags)])


def _edit(runner: Runner, visit: Visit, table: pd.DataFrame) -> Iterator[None]:
    cells = table.drop(columns=[_ROW, _TOKENS], errors="ignore").to_dict("records")
    records = (Record({str(name): cell for name, cell in row.items()}) for row in cells)
    try:
        pairs = pairs_from_records(records, "The table")
    except FairLensError as error:
        visit.table_fault = str(error)
        return
    visit.table_fault = None
    if pairs != visit.pairs:
        yield from change_pairs(runner, visit, edited(visit, pairs))


def _undo(runner: Runner, visit: Visit) -> Iterator[None]:
    if visit.table_fault:
        visit.reset_table()
    elif visit.earlier_pairs:
        visit.pairs, visit.earlier_pairs = visit.earlier_pairs[-1], visit.earlier_pairs[:-1]
    yield from score_set(runner, visit)


def _empty(runner: Runner, visit: Visit) -> Iterator[None]:
    yield from change_pairs(runner, visit, PairSet((), "new set"))


def _reword(runner: Runner, visit: Visit) -> Iterator[None]:
    if (tokenizer := runner.tokenizer) is None:
        raise FairLensError("The tokenizer has not loaded yet. Try again in a moment.")
    pairs = [next(iter(suggest_rewordings(tokenizer, pair, 1)), pair) for pair in visit.pairs]
    rows = [row for row, pair in enumerate(pairs, start=1) if pair != visit.pairs[row - 1]]
    if not rows:
        visit.notify("table", Notice("No unequal pair has a rewording in the synonym list."))
        return
    listed = ", ".join(map(str, rows[:30])) + "…" * (len(rows) > 30)
    notice = Notice(f"Rows reworded: {listed}. Check that their meaning is unchanged.")
    yield from change_pairs(runner, visit, edited(visit, pairs), ("table", notice))


def _download(visit: Visit, file_format: str) -> None:
    require_accepted_table(visit)
    visit.download = Download(f"pairs.{file_format}", pair_file_bytes(visit.pairs, file_format))
