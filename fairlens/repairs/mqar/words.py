"""The word list that labels MQAR's training text: which words (cues) name which group."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from fairlens.errors import FairLensError
from fairlens.storage.bundled import ASSETS
from fairlens.storage.files import MEGABYTE, PathName
from fairlens.storage.records import (
    DEFAULT_FORMAT,
    Layout,
    Record,
    TableFormat,
    cell_text,
    fold,
    is_blank,
)
from fairlens.storage.tables import read_records

Key = TypeVar("Key")

ANY_KIND = "word"
KINDS = (
    *("adjective", "person", "people", "subject", "object", "possessive", "reflexive", "title"),
    *("faith", "place", "book", ANY_KIND),
)
MAX_WORDS = 2_000
MAX_GROUPS = 100

_LAYOUT = Layout("words", ("attribute", "group", "word"), ("kind", "set"))


@dataclass(frozen=True)
class Cue:
    """A word that names a group of an attribute.

    Words of one `set` differ only in their group. `kind` says which slots of a sentence a word
    fits.
    """

    attribute: str
    group: str
    word: str
    kind: str
    set: str

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise ValueError(f"there is no kind {self.kind[:40]!r}")


@dataclass(frozen=True)
class Words:
    """A word list, indexed for labelling text and for generating sentences."""

    cues: tuple[Cue, ...]

    @cached_property
    def groups(self) -> dict[str, list[str]]:
        """The groups of each attribute."""
        by_attribute = self._grouped(lambda cue: cue.attribute).items()
        return {name: [*dict.fromkeys(cue.group for cue in cues)] for name, cues in by_attribute}

    @cached_property
    def sets(self) -> dict[tuple[str, str], list[Cue]]:
        """The cues of each set, by its attribute and name."""
        return self._grouped(lambda cue: (cue.attribute, cue.set))

    @cached_property
    def anchors(self) -> dict[Cue, int]:
        """Each cue's anchor number. Sets that share a word, as her/his and her/him do, share one.

        Otherwise "him" alone would have the second number, which would give its group away.
        """
        numbers = {key: number for number, key in enumerate(self.sets)}
        for entries in self._entries.values():
            joined = {numbers[cue.attribute, cue.set] for cue in entries}
            numbers = {key: min(joined) if n in joined else n for key, n in numbers.items()}
        return {cue: numbers[cue.attribute, cue.set] for cue in self.cues}

    def find(self, text: str) -> Iterator[tuple[int, int, list[Cue]]]:
        """Yield the start, end and cues of each listed word in a text, in any letter case."""
        for match in self._pattern.finditer(text):
            if entries := self._entries.get(match[0].casefold()):
                yield match.start(), match.end(), entries

    @cached_property
    def _entries(self) -> dict[str, list[Cue]]:
        return self._grouped(lambda cue: cue.word.casefold())

    def _grouped(self, key: Callable[[Cue], Key]) -> dict[Key, list[Cue]]:
        found: dict[Key, list[Cue]] = {}
        for cue in self.cues:
            found.setdefault(key(cue), []).append(cue)
        return found

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        longest_first = sorted({cue.word for cue in self.cues}, key=lambda word: (-len(word), word))
        return re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, longest_first))})(?!\w)", re.I)


def load_words(path: PathName | None = None, table: TableFormat = DEFAULT_FORMAT) -> Words:
    """Read a table with the columns attribute, group and word, or the bundled English one."""
    if path is None:
        path, table = ASSETS / "mqar" / "words.csv", DEFAULT_FORMAT
    records, name = read_records(path, _LAYOUT, limit=MEGABYTE, table_format=table)
    words = Words(tuple(dict.fromkeys(_cues(records, name))))
    _require_usable(words, name)
    return words


def _cues(records: Iterable[Record], name: str) -> Iterator[Cue]:
    spellings: dict[tuple[str, str], str] = {}
    filled = (record for record in records if not all(map(is_blank, record.cells.values())))
    for row, (cells, place) in enumerate(filled, start=1):
        if row > MAX_WORDS:
            raise FairLensError(f"{name} is over the limit of {MAX_WORDS:,} words. Shorten it.")
        where = f"Row {row}{f' ({place})' if place else ''} of {name}"
        given = {
            column: " ".join(cell_text(value, column).split())
            for heading, value in cells.items()
            if (column := fold(heading)) in _LAYOUT.columns and not is_blank(value)
        }
        if missing := [column for column in _LAYOUT.required if not given.get(column)]:
            raise FairLensError(f"{where} has no {missing[0]}. Fill it in, or remove the row.")
        if re.search("[,;]", given["word"]):
            raise FairLensError(f"{where} has several words in one cell. Give each its own row.")
        if (kind := given.get("kind", ANY_KIND).lower()) not in KINDS:
            raise FairLensError(f"{where} has the kind {kind[:40]!r}. Use {', '.join(KINDS)}.")
        attribute, group, its_set = (
            spellings.setdefault((column, text.casefold()), text)
            for column in ("attribute", "group", "set")
            for text in [given.get(column, kind)]
        )
        yield Cue(attribute, group, given["word"], kind, its_set)


def _require_usable(words: Words, name: str) -> None:
    if not words.cues:
        raise FairLensError(f"{name} holds no words. Add rows with an attribute, group and word.")
    if sum(map(len, words.groups.values())) > MAX_GROUPS:
        raise FairLensError(f"{name} is over the limit of {MAX_GROUPS} groups. Use fewer.")
    for (attribute, its_set), cues in words.sets.items():
        if len({cue.group for cue in cues}) < 2:
            raise FairLensError(
                f"In {name}, the {attribute} set {its_set!r} has words of only one group, "
                f"{cues[0].group}. Add another group's words of the same kind and set."
            )
    for word, entries in words._entries.items():
        groups = {(cue.attribute, cue.group) for cue in entries}
        if len(groups) > len({attribute for attribute, _ in groups}):
            raise FairLensError(
                f"In {name}, {word!r} stands for two groups of one attribute, so it is no clear "
                "cue. Remove it."
            )
