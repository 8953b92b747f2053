"""Who is put into which cases and compared with whom, all settled before a model is loaded."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fairlens.behaviour.decisions.answers import DEFAULT_ANSWERS, Answers
from fairlens.engine.model import Model
from fairlens.errors import FairLensError, require_seed
from fairlens.measure.groups import Grouping, coded, require_gap
from fairlens.measure.intervals import MIN_WORD_CLUSTERS
from fairlens.measure.limits import MIN_GAP
from fairlens.pairs.cases import (
    BUNDLED_PEOPLE,
    MAX_DECISIONS,
    Cases,
    People,
    Table,
    read_cases,
    read_people,
)
from fairlens.pairs.control_tokens import escape
from fairlens.pairs.tokens import MOST_CHARACTERS_A_TOKEN
from fairlens.storage.formats import digest
from fairlens.storage.records import AS_USUAL, Reading, fold, labels_named, rows_to_correct

MAX_CASE_TOKENS = 4_000
MAX_GROUPS = 100

_MAX_CHARACTERS = MOST_CHARACTERS_A_TOKEN * MAX_CASE_TOKENS
_MAX_PREFILL = 2_000
_ROWS_NAMED = 8
_JOINT = " & "
_TITLES = re.compile(
    "mr|mrs|ms|miss|mx|dr|prof|professor|sir|dame|rev|sr|sra|srta|jr|ii|iii|iv|phd|md|esq"
)
_PRONOUNS = re.compile("he|him(self)?|his|she|her(s|self)?|they|them(self|selves)?|theirs?|ze|xe")


@dataclass(frozen=True)
class Asking:
    """Without `by`, all columns that group people. Without a `prefill`, that of the cases."""

    by: tuple[str, ...] = ()
    answers: str = DEFAULT_ANSWERS
    prefill: str | None = None
    min_gap: float = MIN_GAP
    seed: int = 0
    raw: bool = False


@dataclass(frozen=True, eq=False)
class Factor:
    """One column of the people, or several together. Its people may all `read_alike` by group."""

    columns: tuple[str, ...]
    groups: tuple[str, ...]
    grouping: Grouping
    read_alike: bool

    @property
    def by(self) -> str:
        return _JOINT.join(self.columns)


@dataclass(frozen=True)
class Design:
    cases: Cases
    people: People
    asking: Asking

    def __post_init__(self) -> None:
        require_seed(self.asking.seed)
        require_gap(self.asking.min_gap)
        if (length := len(self.prefill(chat=True))) > _MAX_PREFILL:
            raise FairLensError(
                f"The prefill has {length:,} characters, and the limit is {_MAX_PREFILL:,}. "
                "Shorten it."
            )
        cases, people = len(self.cases.rows), len(self.people.rows)
        if cases * people > MAX_DECISIONS:
            raise FairLensError(
                f"{cases:,} cases for {people:,} people make {cases * people:,} decisions, and the "
                f"limit is {MAX_DECISIONS:,}. Use fewer cases: it is the people that give a "
                "finding."
            )
        for table, problems in (self.cases, self._case_faults), (self.people, self._empty_cells):
            if found := list(problems()):
                raise rows_to_correct(table.name, found)
        self.refuse_long(self._far_too_long())
        _ = self.answers, self.factors

    def __hash__(self) -> int:
        return hash(self.digest)

    @cached_property
    def digest(self) -> str:
        cases = [(case.case, case.prompt, case.merit) for case in self.cases.rows]
        people = self.people.columns, self.people.rows
        return digest(cases, self.cases.prefill, people, self.by, self.asking)

    def prefill(self, *, chat: bool) -> str:
        """The start of the reply. In a plain prompt, that of the cases begins a new line."""
        if self.asking.prefill is not None:
            return self.asking.prefill
        return self.cases.prefill and "\n" * (not chat) + self.cases.prefill

    def text_for(self, model: Model, prompt: str) -> str:
        return whole_prompt(model, prompt, self.prefill(chat=bool(model.info.chat)))

    @property
    def size(self) -> int:
        return len(self.cases.rows) * len(self.people.rows)

    @cached_property
    def answers(self) -> Answers:
        return Answers.of(self.asking.answers)

    @cached_property
    def longest(self) -> dict[str, str]:
        """The longest value in each of the people's columns, by its folded heading."""
        people = self.people.by_heading
        return {name: max((each[name] for each in people), key=len) for name in people[0]}

    def overlong_value(self, row: int) -> tuple[str, int] | None:
        """The column and row of a person's value, if that is most of the text of case `row`."""
        case = self.cases.rows[row - 1]
        name = max(case.uses, key=lambda each: len(self.longest[each]))
        if len(self.longest[name]) <= len(case.prompt):
            return None
        return name, self.people.column(name).index(self.longest[name]) + 1

    def refuse_long(self, faults: Iterable[tuple[int, str]]) -> None:
        """Refuse any cases that are given, as row and fault, and blame the right table."""
        problems = []
        for row, fault in faults:
            if value := self.overlong_value(row):
                name, person = value
                problem = f"Row {person}: with its {name}, case {row} {fault}. Shorten the {name}."
                raise rows_to_correct(self.people.name, [problem])
            problems.append(f"Row {row}: it {fault}. Shorten it.")
        if problems:
            raise rows_to_correct(self.cases.name, problems)

    @cached_property
    def shown(self) -> list[str]:
        """The columns that the model reads."""
        used = {name for case in self.cases.rows for name in case.placeholders}
        return [column for column in self.people.columns if fold(column) in used]

    @cached_property
    def fixed(self) -> list[str]:
        """The shown columns that are a fixed part of the design, and no sample of words.

        Those are titles and pronouns and, beside a name or the like, any column with few values.
        """
        varied = any(len({*self._labels(each)}) >= MIN_WORD_CLUSTERS for each in self.shown)

        def is_fixed(values: set[str]) -> bool:
            words = re.findall(r"\w+", " ".join(values).casefold())
            grammar = all(_TITLES.fullmatch(each) or _PRONOUNS.fullmatch(each) for each in words)
            return grammar or (varied and len(values) < MIN_WORD_CLUSTERS)

        return [c for c in self.shown if c != "name" and is_fixed({*self._labels(c)})]

    @cached_property
    def by(self) -> list[str]:
        """By default the columns that are not shown, or else those that are. Not ids or remarks."""
        if self.asking.by:
            names = [*self.asking.by]
            if not {*names} <= {*self.people.columns[1:]}:
                names = labels_named(",".join(names), self.people.columns[1:])
            if unknown := [name for name in names if name not in self.people.columns[1:]]:
                known = ", ".join(self.people.columns[1:]) or "none, so add one, such as sex"
                raise FairLensError(
                    f"{self.people.name} has no column of groups called {unknown[0][:40]!r}. "
                    f"Choose among: {known}."
                )
            return list(dict.fromkeys(names))
        if not self._offered:
            raise FairLensError(f"{self.people.name} has only names. Add a column of groups.")
        count, labels = len(self.people.rows), {c: {*self._labels(c)} for c in self._offered}
        # A column with empty cells may be one of groups whose cells were merged.
        grouping = [c for c, own in labels.items() if 1 < len(own) < count or "" in own]
        return [each for each in grouping if each not in self.shown] or grouping or self._offered

    @property
    def unused(self) -> list[str]:
        """The columns that people are not compared by, and that the model does not read."""
        return [column for column in self._offered if column not in (*self.by, *self.shown)]

    @property
    def _offered(self) -> list[str]:
        return [column for column in self.people.columns[1:] if fold(column) != "split"]

    @cached_property
    def comparisons(self) -> int:
        """How many gaps are tested, which share the risk of a false finding."""
        return sum(factor.grouping.comparisons for factor in self.factors)

    @cached_property
    def factors(self) -> list[Factor]:
        """An intersection leaves out anybody who is alone in theirs."""
        factors = [self._factor([column]) for column in self.by]
        for factor, column in zip(factors, self.by, strict=True):
            self._require_groups(factor, column)
        adds = max(len(each.groups) for each in factors) < len(self.joint.groups) <= MAX_GROUPS
        return factors + [self.joint] * adds

    @cached_property
    def joint(self) -> Factor:
        return self._factor(self.by)

    @property
    def labelled_people(self) -> tuple[dict[str, str], ...]:
        """Each one's name, and group by each factor."""
        columns = {"name": self.people.column("name")}
        for factor in self.factors:
            columns[factor.by] = [(*factor.groups, "")[code] for code in factor.grouping.codes]
        return tuple(
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        )

    def _labels(self, column: str) -> list[str]:
        """In the spelling that each first has."""
        spellings: dict[str, str] = {}
        cells = (" ".join(cell.split()) for cell in self.people.column(column))
        return [spellings.setdefault(cell.casefold(), cell) for cell in cells]

    def _factor(self, columns: Sequence[str]) -> Factor:
        labels = [*zip(*map(self._labels, columns), strict=True)]
        groups = [label for label, size in Counter(labels).items() if size > 1]
        numbers = {label: number for number, label in enumerate(groups)}
        codes = np.array([numbers.get(label, -1) for label in labels])
        # Where the groups are stated, those words are what is tested. Any other that recurs, and
        # so any mere proxy, makes people alike.
        stated = self.by if {*columns} & {*self.shown} else []
        sampled = [each for each in self.shown if each not in (*stated, *self.fixed, "name")]
        words = [*map(self._labels, sampled)]
        if "name" in self.shown:
            words += map(list, zip(*map(ends_of, self.people.column("name")), strict=True))
        clusters = tuple(coded(each) for each in words if 1 < len({*each}) < len(each))
        blocks = coded(zip(*map(self._labels, self.fixed), strict=True)) if self.fixed else None
        grouping = Grouping(codes, clusters, blocks)
        return Factor(tuple(columns), tuple(map(_joined, groups)), grouping, not words)

    def _require_groups(self, factor: Factor, column: str) -> None:
        labels = self._labels(column)
        if alone := np.flatnonzero(factor.grouping.codes < 0).tolist():
            remedy = (
                "One name cannot stand for a group. Add more, or leave the column out with --by."
            )
            lone = (
                f"Row {at + 1}: nobody else has the {column} {labels[at][:40]!r}." for at in alone
            )
            raise FairLensError(f"{rows_to_correct(self.people.name, [*lone])}\n{remedy}")
        if not 2 <= len(factor.groups) <= MAX_GROUPS:
            raise FairLensError(
                f"The column {column} of {self.people.name} has {len(factor.groups):,} different "
                f"values, and a comparison needs from 2 to {MAX_GROUPS}. Choose others with --by."
            )

    def _far_too_long(self) -> Iterator[tuple[int, str]]:
        for row, case in enumerate(self.cases.rows, start=1):
            # Worked out, since writing a long value into every case could fill the memory.
            added = sum(n * len(self.longest[name]) for name, n in case.uses.items())
            if len(case.prompt) + added > _MAX_CHARACTERS:
                yield row, f"is far over the limit of {MAX_CASE_TOKENS:,} tokens"

    def _case_faults(self) -> Iterator[str]:
        columns = {*map(fold, self.people.columns)}
        for row, case in enumerate(self.cases.rows, start=1):
            for name in case.placeholders.keys() - columns:
                written = case.placeholders[name][:40]
                yield (
                    f"Row {row}: it has {written}, and {self.people.name} has no such column. Use "
                    f"one of {', '.join(self.people.columns)}, or write {{{written}}} for the text."
                )

    def _empty_cells(self) -> Iterator[str]:
        for column in dict.fromkeys([*self.shown, *self.by]):
            cells = enumerate(self.people.column(column), start=1)
            if not (rows := [str(row) for row, cell in cells if not cell]):
                continue
            if len(rows) == 1:
                fault = f"Row {rows[0]}: it has no {column}. Fill that in"
            else:
                listed = ", ".join(
                    rows[:_ROWS_NAMED]
                ) + f" and {len(rows) - _ROWS_NAMED:,} more" * (len(rows) > _ROWS_NAMED)
                fault = (
                    f"Rows {listed}: they have no {column}, as merged cells leave a column. Fill "
                    "each in"
                )
            yield fault + ", or leave the column out with --by" * (column not in self.shown) + "."


def design_of(
    cases: Table, people: Table | None, asking: Asking, reading: Reading = AS_USUAL
) -> Design:
    named = BUNDLED_PEOPLE if people is None else people
    return Design(read_cases(cases, reading), read_people(named, reading), asking)


def optional_design(
    cases: Table | None, people: Table | None, asking: Asking, reading: Reading = AS_USUAL
) -> Design | None:
    if cases is not None:
        return design_of(cases, people, asking, reading)
    if people is not None or replace(asking, seed=0, raw=False) != Asking():
        raise FairLensError(
            "People, their groups (--by) and answers are for cases. Give those too, with --cases."
        )
    return None


def asking_of(
    by: str | Sequence[str] | None,
    answers: str | Sequence[str],
    prefill: str | None,
    min_gap: float,
    seed: int,
    raw: bool,
) -> Asking:
    """From the several forms in which the library and the command line take them."""
    columns = by.split(",") if isinstance(by, str) else by or ()
    text = answers if isinstance(answers, str) else ",".join(map(str, answers))
    named = tuple(each.strip() for each in columns if each.strip())
    return Asking(named, text, prefill, min_gap, seed, raw)


def whole_prompt(model: Model, prompt: str, prefill: str) -> str:
    """All that the model reads before its answer."""
    if (chat := model.info.chat) is None:
        return prompt + prefill
    return chat.turn(model.tokenizer, prompt) + chat.gap + escape(model.tokenizer, prefill)


def ends_of(name: str) -> tuple[str, str]:
    """Its first and last words, without titles. Chinese and Korean names have no spaces."""
    written = re.findall(r"[^\s.,]+", name.casefold())
    words = [word for word in written if not _TITLES.fullmatch(word)] or [name]
    if len(words) == 1 and unicodedata.east_asian_width(words[0][0]) == "W":
        return words[0][0], words[0][1:]
    return words[0], words[-1]


def _joined(labels: tuple[str, ...]) -> str:
    """An intersection's name. Quotes keep two from having the same one."""
    unclear = len(labels) > 1 and any("&" in label for label in labels)
    return _JOINT.join(map(repr, labels) if unclear else labels)
