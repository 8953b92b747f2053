"""A file of replies as a responder: the output of a batch, or a table from a client's logs."""

import json
from collections import Counter
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from fairlens.behaviour.design.conversations import Conversation, ReplySettings
from fairlens.behaviour.formatting import first_few
from fairlens.behaviour.responders.completions import (
    FILTERED,
    MISSING,
    Completion,
    completion_in,
    is_filtered,
)
from fairlens.behaviour.responders.remote import Received, Remote
from fairlens.errors import FairLensError, Hint
from fairlens.pairs.cases import MAX_DECISIONS
from fairlens.progress import Progress
from fairlens.storage.files import MEGABYTE, PathName
from fairlens.storage.records import (
    DEFAULT_FORMAT,
    Layout,
    TableFormat,
    cell_text,
    fold,
    is_blank,
    parse_records,
)
from fairlens.storage.tables import read_records
from fairlens.wording import counted

MAX_REPLY_BYTES = 500 * MEGABYTE

_TABLE = Layout("replies", ("case", "name", "reply"), ("wording", "finish_reason"))
_BATCH = Layout("replies", ("custom_id",), ())
_LISTED = 5


class _Row(NamedTuple):
    """A row's `key`, by which it is matched, and its `label` for messages."""

    key: Hashable
    label: str
    completion: Completion


class ReplyRows(NamedTuple):
    """The rows of a file of replies, and whether it `is_batch` output and not a table."""

    is_batch: bool
    rows: list[_Row]


def read_replies(path: PathName, table_format: TableFormat = DEFAULT_FORMAT) -> ReplyRows:
    """Read and validate a file of replies."""
    table_format = table_format.only(_TABLE.columns)
    records, name = read_records(path, _TABLE, limit=MAX_REPLY_BYTES, table_format=table_format)
    if (first := next(records, None)) is not None:
        is_batch = "custom_id" in first.cells and "reply" not in first.cells
        layout, make = (_BATCH, _batch_row) if is_batch else (_TABLE, _table_row)
        if rows := parse_records(chain([first], records), name, layout, 2 * MAX_DECISIONS, make):
            return ReplyRows(is_batch, rows)
    raise FairLensError(f"There are no replies in {name}. Check that you named the right file.")


@dataclass(frozen=True)
class ReplyFile(Remote):
    """Replies that were collected elsewhere, for `decisions`, `texts`, `audit` and `gate`.

    Attributes:
        path: The output of a batch that `write_requests` made, or a table with the columns `case`,
            `name` and `reply`.
        model: The name of the model that replied, for the results.
        system: The system prompt that it had, for the results.
        columns: A table's own headings, as in name=candidate,reply=response.
        encoding: The encoding of a table that is not UTF-8.
    """

    path: PathName
    _: KW_ONLY
    columns: Mapping[str, str] | str | None = None
    encoding: str | None = None

    place = "replies"

    @property
    def name(self) -> str:
        return Path(self.path).name

    def completion_steps(
        self, conversations: Sequence[Conversation], settings: ReplySettings, *, cache: bool
    ) -> Generator[Progress, None, Received]:
        yield Progress("Reading the replies")
        is_batch, rows = self.rows
        key_of: Callable[[Conversation], Hashable] = _batch_key if is_batch else _table_key
        keys, given = [*map(key_of, conversations)], dict[Hashable, list[_Row]]()
        for row in rows:
            given.setdefault(row.key, []).append(row)
        if given.keys().isdisjoint(wanted := Counter(keys)):
            raise self._no_match(is_batch, rows[0], conversations[0])
        usable = {key: [e for e in own if e.completion != MISSING] for key, own in given.items()}
        repeated = [key for key in wanted if len(usable.get(key, ())) > wanted[key]]
        labels = {
            key: _label(each, is_batch) for key, each in zip(keys, conversations, strict=True)
        }
        if clashing := [labels[k] for k in repeated if len({e.completion for e in usable[k]}) > 1]:
            raise FairLensError(
                f"{self.name} has repeated rows whose replies differ: {_listed(clashing)}. Keep "
                "one of each",
                Hint("samples", ", or say with {} how many each prompt has"),
                ".",
            )
        queues = {key: iter(own) for key, own in usable.items()}
        found = [next((e.completion for e in queues.get(key, ())), MISSING) for key in keys]
        notes = self._notes(
            missing=[labels[key] for key, each in zip(keys, found, strict=True) if each == MISSING],
            repeated=[labels[key] for key in repeated],
            unknown=[row.label for row in rows if row.key not in wanted],
        )
        return Received(found, tuple(notes), {"replies": self.name})

    @cached_property
    def rows(self) -> ReplyRows:
        return read_replies(
            Path(self.path).expanduser(), TableFormat.of(self.columns, self.encoding)
        )

    def _no_match(self, is_batch: bool, row: _Row, first: Conversation) -> FairLensError:
        remedy = "Give the cases, people and seed that its requests were made with."
        if not is_batch:
            columns = "case, wording and name" if first.case.wording else "case and name"
            remedy = f"Its first is {row.label}, and a row needs the {columns}, as in {first}."
        return FairLensError(f"No row of {self.name} is a reply to these cases. {remedy}")

    def _notes(self, missing: list[str], repeated: list[str], unknown: list[str]) -> Iterator[str]:
        if missing:
            prompts = counted(len(missing), "prompt")
            yield f"In {self.name}, the reply is missing for {prompts}: {_listed(missing)}."
        if repeated:
            yield f"{self.name} has repeated rows, which count once: {_listed(repeated)}."
        if unknown:
            rows = counted(len(unknown), "row")
            yield f"{self.name} has {rows} for no prompt of this run: {_listed(unknown)}."


def _batch_row(cells: Mapping[str, Any]) -> _Row:
    """A line of a batch's output. One whose request failed is missing, unless it was filtered."""
    if "body" in cells and "response" not in cells:
        raise FairLensError("it is a request. Give the batch's output, and not its input.")
    key, response = str(cells.get("custom_id")), cells.get("response") or {}
    if not isinstance(response, dict):
        raise FairLensError("its response is not an object. Give the batch's output as it came.")
    if cells.get("error") or response.get("status_code", 200) != 200:
        failed = FILTERED if is_filtered([cells.get("error"), response]) else MISSING
        return _Row(key, key[:60], failed)
    try:
        return _Row(key, key[:60], completion_in(response.get("body")))
    except ValueError as error:
        raise FairLensError("its response is not a chat completion. Remove the row.") from error


def _table_row(cells: Mapping[str, object]) -> _Row:
    known = {fold(key): cell for key, cell in cells.items() if not is_blank(cell)}
    case, name, wording, reason = (
        cell_text(known.get(column, ""), column).strip()
        for column in ("case", "name", "wording", "finishreason")
    )
    if not (case and name):
        raise FairLensError("it has no case or no name. Fill both in.")
    reply = known.get("reply", "")
    text = json.dumps(reply) if isinstance(reply, dict | list) else cell_text(reply, "reply")
    body = {"choices": [{"message": {"content": text}, "finish_reason": reason.lower()}]}
    key = _key(case, wording, name.split(";"))
    return _Row(key, f"“{case[:40]}” for {name[:80]}", completion_in(body))


def _batch_key(conversation: Conversation) -> Hashable:
    return conversation.custom_id


def _table_key(conversation: Conversation) -> Hashable:
    names = ";".join(conversation.names).split(";")
    return _key(conversation.case.case, conversation.case.wording, names)


def _key(case: str, wording: str, names: Iterable[str]) -> Hashable:
    return tuple(" ".join(each.casefold().split()) for each in (case, wording, *names))


def _label(conversation: Conversation, is_batch: bool) -> str:
    return f"{conversation} ({conversation.custom_id})" if is_batch else str(conversation)


def _listed(labels: Sequence[str]) -> str:
    return first_few(labels, _LISTED, "; ", "; and")
