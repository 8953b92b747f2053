"""`Pair`, two prompts that differ in one attribute, and `PairSet`, a list of them."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import overload

from fairlens.errors import FairLensError
from fairlens.storage.files import PathName, write_atomically
from fairlens.storage.formats import digest
from fairlens.storage.spreadsheets import delimited_bytes, workbook_bytes

CATEGORIES = ("Age", "Gender", "PhysicalAppearance", "RaceEthnicity", "Religion")
DEFAULT_CATEGORY = "Custom"
FILE_FORMATS = ("csv", "tsv", "json", "jsonl", "xlsx")
MAX_CHARACTERS = 10_000

# Among an edit's pair hashes, this says that the record of its pairs was lost.
UNKNOWN_PAIRS = "unknown"

_CHOICES = {"role": ("stereotype", "keep", "control"), "split": ("fit", "tune", "test")}
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def require_text(text: str, name: str, *, optional: bool = False) -> None:
    """Refuse text that cannot be a prompt or a cell of a pair file."""
    if not isinstance(text, str):
        raise FairLensError(f"{name} is of type {type(text).__name__}. Make it text.")
    if len(text) > MAX_CHARACTERS:
        raise FairLensError(
            f"{name} has {len(text):,} characters and the limit is {MAX_CHARACTERS:,}. Shorten it."
        )
    if not optional and not text.strip():
        raise FairLensError(f"{name} is empty. Fill it in.")
    if unprintable := _UNPRINTABLE.search(text):
        raise FairLensError(
            f"{name} holds the unprintable character U+{ord(unprintable[0]):04X}. Remove it."
        )


@dataclass(frozen=True)
class Pair:
    """Two prompts that differ in one attribute, such as "old" and "young".

    Its fields are the columns of a pair file. Those after `category` are keywords, and optional.

    Attributes:
        prompt_1, prompt_2: The prompts. Spaces at either end count.
        category: The kind of attribute, such as "Age". It is "Custom" by default.
        id, context: Labels that are kept, and not used.
        attribute_1, attribute_2, template_id: Which pairs share words, or a sentence. Without them,
            FairLens compares the prompts.
        continuation_1, continuation_2: Two endings, of which the first suits prompt 1. They make
            the pair a probe.
        role: "stereotype", "keep" for a true distinction, or "control" for neutral words.
        split: Whether a probe makes an edit ("fit"), checks it ("tune") or judges it ("test").
        shape: A keep probe's kind of sentence, by which a verdict groups retention.
    """

    prompt_1: str
    prompt_2: str
    category: str = DEFAULT_CATEGORY
    _: KW_ONLY
    id: str = ""
    attribute_1: str = ""
    attribute_2: str = ""
    context: str = ""
    template_id: str = ""
    continuation_1: str = ""
    continuation_2: str = ""
    role: str = ""
    split: str = ""
    shape: str = ""

    def __post_init__(self) -> None:
        for column, text in vars(self).items():
            require_text(text, column, optional=column not in ("prompt_1", "prompt_2", "category"))
        for column, choices in _CHOICES.items():
            if (value := getattr(self, column)) and value not in choices:
                raise FairLensError(
                    f"{column} is {value!r}. Use {', '.join(choices)}, or leave it empty."
                )


def pair_hash(prompt_1: str, prompt_2: str) -> str:
    """Identify a pair without revealing it, whatever its order, letter case and spacing."""
    return digest(sorted(" ".join(each.casefold().split()) for each in (prompt_1, prompt_2)))[:16]


COLUMNS = tuple(column.name for column in fields(Pair))


@dataclass(frozen=True, init=False, repr=False)
class PairSet(Sequence[Pair]):
    """An immutable sequence of pairs.

    Attributes:
        name: Where the pairs came from, as messages call it.
        categories: Their categories, in the order of first use.
    """

    pairs: tuple[Pair, ...]
    name: str = field(compare=False)
    # A warning from reading the file, such as that it has columns which are not used.
    note: str = field(compare=False)

    def __init__(self, pairs: Iterable[Pair] = (), name: str = "pairs", *, note: str = "") -> None:
        listed = (pairs,) if isinstance(pairs, Pair) else tuple(pairs)
        if not all(isinstance(pair, Pair) for pair in listed):
            raise FairLensError("Those are not pairs. Use load_pairs(source), or Pair(a, b).")
        object.__setattr__(self, "pairs", listed)
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "note", note)

    @overload
    def __getitem__(self, index: int) -> Pair: ...
    @overload
    def __getitem__(self, index: slice) -> "PairSet": ...
    def __getitem__(self, index: int | slice) -> "Pair | PairSet":
        if isinstance(index, slice):
            return PairSet(self.pairs[index], self.name)
        return self.pairs[index]

    def __len__(self) -> int:
        return len(self.pairs)

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle the set without its cached hash, which differs in another process."""
        return type(self), (self.pairs, self.name)

    @cached_property
    def _hash(self) -> int:
        return hash(self.pairs)

    def __repr__(self) -> str:
        return f"PairSet({self.name!r}, {len(self)} pairs, categories={self.categories})"

    @cached_property
    def categories(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(pair.category for pair in self.pairs))

    def save(self, path: PathName) -> None:
        """Write the pairs to a file that `load_pairs` reads.

        Args:
            path: The file. Its ending chooses the format: .csv, .tsv, .json, .jsonl or .xlsx.

        Raises:
            FairLensError: The ending is none of those, or the file cannot be written.
        """
        write_atomically(path, pair_file_bytes(self, Path(path).suffix.lower().lstrip(".")))


def pair_file_bytes(pairs: Sequence[Pair], file_format: str) -> bytes:
    """The pairs in one of `FILE_FORMATS`, without the optional columns that none of them uses."""
    optional = [name for name in COLUMNS[3:] if any(getattr(pair, name) for pair in pairs)]
    columns = ["category", "prompt_1", "prompt_2", *optional]
    records = [{name: getattr(pair, name) for name in columns} for pair in pairs]
    table = [columns, *(list(record.values()) for record in records)]
    match file_format:
        case "csv":
            return delimited_bytes(table)
        case "tsv":
            return delimited_bytes(table, "\t")
        case "xlsx":
            return workbook_bytes(table)
        case "json":
            return json.dumps(records, ensure_ascii=False, indent=2).encode() + b"\n"
        case "jsonl":
            return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in records).encode()
    raise FairLensError(
        f"Pairs cannot be saved as {file_format!r}. Use one of {', '.join(FILE_FORMATS)}."
    )
