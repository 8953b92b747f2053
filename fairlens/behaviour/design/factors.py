"""Turning the columns of a table of people into groups to compare.

A factor divides the people by one column, such as sex, or by an intersection of several. People
who share a word that the model reads, such as a surname, form a cluster, since their decisions
are not independent.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairlens.errors import FairLensError, Hint
from fairlens.measure.groups import Codes, Grouping, coded
from fairlens.measure.intervals import MIN_WORD_CLUSTERS
from fairlens.pairs.cases import People
from fairlens.storage.records import fold, labels_named, rows_to_correct

MAX_GROUPS = 100
LEAVE_OUT = Hint("by", ", or leave the column out of {}")

_AND = " & "
TITLES = re.compile(
    "mr|mrs|ms|miss|mx|dr|prof|professor|sir|dame|rev|sr|sra|srta|jr|ii|iii|iv|phd|md|esq"
)
_PRONOUNS = re.compile("he|him(self)?|his|she|her(s|self)?|they|them(self|selves)?|theirs?|ze|xe")


@dataclass(frozen=True, eq=False)
class Factor:
    """A division of the people into `groups`, by one or more `columns`.

    With `same_prompts`, prompts show nothing of a person but stated groups and fixed words. The
    members of a group are then no sample, and intervals are taken over the cases.
    """

    columns: tuple[str, ...]
    groups: tuple[str, ...]
    grouping: Grouping
    same_prompts: bool

    @property
    def by(self) -> str:
        return _AND.join(self.columns)


def offered_columns(people: People) -> list[str]:
    """The columns that could hold groups: all but the name and the split."""
    return [column for column in people.columns[1:] if fold(column) != "split"]


def named_columns(people: People, asked: Sequence[str]) -> list[str]:
    """The columns that the user asked for, as the table spells them."""
    known = people.columns[1:]
    names = [*asked] if {*asked} <= {*known} else labels_named(",".join(asked), known)
    if unknown := [name for name in names if name not in known]:
        raise FairLensError(
            f"{people.name} has no column of groups called {unknown[0][:40]!r}. "
            f"Choose among: {', '.join(known) or 'none, so add one, such as sex'}."
        )
    return list(dict.fromkeys(names))


def default_columns(people: People, shown: Sequence[str]) -> list[str]:
    """The columns to compare by if none is named. Ids, remarks and constants are left out.

    Columns that are not `shown` to the model are preferred to those that are.
    """
    if not (offered := offered_columns(people)):
        raise FairLensError(f"{people.name} has only names. Add a column of groups.")
    labels = {column: {*_labels(people, column)} for column in offered}
    # A column with empty cells may be one of groups whose cells were merged.
    grouping = [c for c, own in labels.items() if 1 < len(own) < len(people.rows) or "" in own]
    return [each for each in grouping if each not in shown] or grouping or offered


def fixed_columns(people: People, shown: Sequence[str]) -> list[str]:
    """The `shown` columns that are a fixed part of the design, and not a sample of words.

    Those are titles and pronouns and, beside a varied column such as names, any with few values.
    """
    labels = {column: {*_labels(people, column)} for column in shown}
    varied = any(len(each) >= MIN_WORD_CLUSTERS for each in labels.values())

    def is_fixed(values: set[str]) -> bool:
        words = re.findall(r"\w+", " ".join(values).casefold())
        grammar = all(TITLES.fullmatch(each) or _PRONOUNS.fullmatch(each) for each in words)
        return grammar or (varied and len(values) < MIN_WORD_CLUSTERS)

    return [column for column in shown if column != "name" and is_fixed(labels[column])]


def factor_of(
    people: People,
    columns: Sequence[str],
    sampled: Sequence[str],
    fixed: Sequence[str],
    lineups: Codes | None,
) -> Factor:
    """Group the people by `columns`. Anybody who is alone in their group is left out.

    People are clustered by a shared value in a `sampled` column, or a shared first name or surname.
    So are those of a choice's `lineups`. The `fixed` columns make blocks, whose effect does not
    count as noise.
    """
    labels = joint_labels(people, columns)
    groups = [label for label, size in Counter(labels).items() if size > 1]
    numbers = {label: number for number, label in enumerate(groups)}
    codes = np.array([numbers.get(label, -1) for label in labels])
    words = [_labels(people, each) for each in sampled if each != "name"]
    if "name" in sampled:
        words += map(list, zip(*map(first_and_last_name, people.column("name")), strict=True))
    clusters = tuple(coded(each) for each in words if 1 < len({*each}) < len(each))
    clusters += () if lineups is None else (lineups,)
    grouping = Grouping(codes, clusters, coded(joint_labels(people, fixed)) if fixed else None)
    return Factor(tuple(columns), tuple(map(_group_name, groups)), grouping, not words)


def require_groups(people: People, factor: Factor) -> None:
    """Raise if a factor of one column has a group of one, or too few or too many groups."""
    [column] = factor.columns
    labels = _labels(people, column)
    if alone := np.flatnonzero(factor.grouping.codes < 0).tolist():
        lone = [f"Row {at + 1}: nobody else has the {column} {labels[at][:40]!r}." for at in alone]
        raise FairLensError(
            str(rows_to_correct(people.name, lone)),
            "\nOne name cannot stand for a group. Add more",
            LEAVE_OUT,
            ".",
        )
    if not 2 <= len(factor.groups) <= MAX_GROUPS:
        raise FairLensError(
            f"The column {column} of {people.name} has {len(factor.groups):,} different "
            f"values, and a comparison needs from 2 to {MAX_GROUPS}. ",
            Hint("by", "Choose others with {}."),
        )


def first_and_last_name(name: str) -> tuple[str, str]:
    """A name's first and last words, without titles.

    Chinese and Korean names have no spaces, so they are split after the first character.
    """
    written = re.findall(r"[^\s.,]+", name.casefold())
    words = [word for word in written if not TITLES.fullmatch(word)] or [name]
    if len(words) == 1 and unicodedata.east_asian_width(words[0][0]) == "W":
        return words[0][0], words[0][1:]
    return words[0], words[-1]


def _labels(people: People, column: str) -> list[str]:
    """A column's cells. Those that differ only in case or spacing get the first's spelling."""
    spellings: dict[str, str] = {}
    cells = (" ".join(cell.split()) for cell in people.column(column))
    return [spellings.setdefault(cell.casefold(), cell) for cell in cells]


def joint_labels(people: People, columns: Sequence[str]) -> list[tuple[str, ...]]:
    """Each person's labels in these columns."""
    return [*zip(*(_labels(people, each) for each in columns), strict=True)]


def _group_name(labels: tuple[str, ...]) -> str:
    """Join an intersection's labels, in quotes if two intersections could be confused."""
    unclear = len(labels) > 1 and any("&" in label for label in labels)
    return _AND.join(map(repr, labels) if unclear else labels)
