"""The design of a study of cases: the people, their groups, and the conversations to hold.

All of it is settled and checked before a model is loaded.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fairlens.behaviour.design import factors
from fairlens.behaviour.design.answers import DEFAULT_ANSWERS, Answers
from fairlens.behaviour.design.conversations import Conversation, ReplySettings
from fairlens.behaviour.design.factors import LEAVE_OUT, MAX_GROUPS, Factor
from fairlens.behaviour.design.lineups import Lineup, lineups_of
from fairlens.behaviour.design.settings import DecisionSettings
from fairlens.behaviour.formatting import first_few
from fairlens.errors import FairLensError, Hint, Message, first_line, source_part
from fairlens.measure.groups import Codes, coded
from fairlens.pairs.cases import (
    BUNDLED_PEOPLE,
    MAX_DECISIONS,
    Case,
    Cases,
    People,
    Table,
    read_cases,
    read_people,
)
from fairlens.pairs.tokens import MOST_CHARACTERS_A_TOKEN
from fairlens.storage.formats import digest
from fairlens.storage.records import DEFAULT_FORMAT, TableFormat, fold, rows_to_correct

# A choice may have so many for each of its people.
MAX_CASE_TOKENS = 4_000

_MAX_PREFILL = 2_000
_ROWS_LISTED = 8


@dataclass(frozen=True)
class Design:
    """The cases, people and settings of a run. Making one raises for any mistake in them.

    A case's placeholders, such as {name}, are filled from the people's columns.
    """

    cases: Cases
    people: People
    settings: DecisionSettings

    def __post_init__(self) -> None:
        prefills = self.settings.prefill or "", *(case.prefill for case in self.cases.rows)
        if (length := max(map(len, prefills))) > _MAX_PREFILL:
            raise FairLensError(
                f"The prefill has {length:,} characters, and the limit is {_MAX_PREFILL:,}. "
                "Shorten it."
            )
        if len(self.people.rows) < self.places:
            raise FairLensError(
                f"Each case chooses among {self.places} people, and {self.people.name} has "
                f"{len(self.people.rows)}. Add more."
            )
        self._require_at_most(len(self.people.rows) * self.places)
        if problems := list(self._unknown_placeholders()):
            raise rows_to_correct(self.cases.name, problems)
        if problems := list(self._empty_cells()):
            raise rows_to_correct(self.people.name, problems)
        self.refuse_long(self._far_too_long())
        self._require_at_most(len(self.orders) * self.places)
        self._require_readable()
        _ = self.factors  # Working these out raises for any mistake in them.

    def __hash__(self) -> int:
        return hash(self.digest)

    @cached_property
    def digest(self) -> str:
        cases = [replace(case, split="") for case in self.cases.rows]
        return digest(cases, self.people.columns, self.people.rows, self.by, self.settings)

    def with_settings(self, **changes: object) -> "Design":
        settings = replace(self.settings, **changes)  # type: ignore[arg-type]
        return self if settings == self.settings else replace(self, settings=settings)

    def by_probabilities(self, work: str) -> "Design":
        """This design as it is read for `work`, such as "A repair", which needs probabilities."""
        if self.places > 1 or self.needs_replies or self.settings.read in ("answer", "number"):
            raise FairLensError(
                f"{work} needs the probabilities of answers about one person, and these cases are "
                "read from whole replies."
            )
        return self.with_settings(read="probabilities")

    @property
    def places(self) -> int:
        """How many people each conversation is about, which is 1 unless the cases are choices."""
        return self.cases.rows[0].places

    @property
    def size(self) -> int:
        """The number of conversations."""
        return len(self.cases.rows) * len(self.orders) * self.settings.samples

    @property
    def has_prefill(self) -> bool:
        return bool(self.prefill(self.cases.rows[0], chat=True))

    def prefill(self, case: Case, *, chat: bool) -> str:
        """The text that begins the model's reply: that of the settings, or else the case's.

        Without a chat template, a case's prefill starts on a new line.
        """
        if self.settings.prefill is not None:
            return self.settings.prefill
        return case.prefill and "\n" * (not chat) + case.prefill

    @property
    def reply_settings(self) -> ReplySettings:
        if self.settings.read == "probabilities":
            return ReplySettings(probabilities=True)
        return ReplySettings(self.settings.temperature, self.settings.max_new_tokens)

    def conversations(self, *, chat: bool = True) -> list[Conversation]:
        """Every conversation: by row of the cases, then by `orders`, then by sample."""
        people, samples = self.people.by_heading, range(1, self.settings.samples + 1)
        casts = [[people[at] for at in order] for order in self.orders]
        filled = [(self.values_of(cast), tuple(each["name"] for each in cast)) for cast in casts]
        found: list[Conversation] = []
        for case in self.cases.rows:
            prefill, answers = self.prefill(case, chat=chat), self.answers_of(case)
            for values, names in filled:
                key = self.settings.seed, case.case, case.wording, names
                found += (
                    Conversation(case, values, names, prefill, answers, sample, key)
                    for sample in samples
                )
        return found

    def values_of(self, people: Sequence[Mapping[str, str]]) -> Mapping[str, str]:
        """What fills the placeholders of a case about these people, by their folded names."""
        if self.places == 1:
            return people[0]
        placed = enumerate(people, start=1)
        return {f"{name}{at}": value for at, person in placed for name, value in person.items()}

    @cached_property
    def orders(self) -> list[tuple[int, ...]]:
        """The people that each case is asked about: each alone, or each line-up in each order."""
        if self.places == 1:
            return [(at,) for at in range(len(self.people.rows))]
        return [order for lineup in self._lineups for order in lineup.rotations]

    @cached_property
    def lineup_codes(self) -> Codes | None:
        """In a choice, each person's cluster of line-ups."""
        if self.places == 1:
            return None
        clusters = {at: each.cluster for each in self._lineups for at in each.people}
        return np.array([clusters[at] for at in range(len(clusters))])

    @cached_property
    def case_codes(self) -> Codes:
        """For each row of the cases, the number of the case that it is a wording of."""
        return coded(row.case for row in self.cases.rows)

    def answers_of(self, case: Case) -> Answers:
        return Answers.of(case.answers or self.settings.answers)

    @property
    def answers(self) -> Answers:
        """The first case's answers. Those of any other are as many."""
        return self.answers_of(self.cases.rows[0])

    @property
    def has_labels(self) -> bool:
        """Whether it is a choice whose answers stand for the places, as A and B do."""
        return self.places > 1 and str(self.answers) != DEFAULT_ANSWERS

    @cached_property
    def longest(self) -> Mapping[str, str]:
        """The longest value that each placeholder can get, by its folded name."""
        people = self.people.by_heading
        longest = {name: max((each[name] for each in people), key=len) for name in people[0]}
        return self.values_of([longest] * self.places)

    def overlong_value(self, row: int) -> tuple[str, int] | None:
        """The column and row of a person's value, if it is longer than the case in `row`."""
        case = self.cases.rows[row - 1]
        name = max(case.uses, key=lambda each: len(self.longest[each]))
        if len(self.longest[name]) <= case.length:
            return None
        column = self._column_of(name)
        return column, self.people.column(column).index(self.longest[name]) + 1

    def refuse_long(self, faults: Iterable[tuple[int, str]]) -> None:
        """Raise for cases that are too long, given as their rows and a clause on each.

        If a person's value is the cause, the error names the table of people instead.
        """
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
        """The people's columns that appear in prompts."""
        used = {self._column_of(name) for case in self.cases.rows for name in case.placeholders}
        return [column for column in self.people.columns if fold(column) in used]

    @cached_property
    def fixed(self) -> list[str]:
        """The shown columns that are a fixed part of the design, such as a title."""
        return factors.fixed_columns(self.people, self.shown)

    @cached_property
    def by(self) -> list[str]:
        """The columns that people are compared by."""
        if self.settings.by:
            return factors.named_columns(self.people, self.settings.by)
        return factors.default_columns(self.people, self.shown)

    @property
    def unused(self) -> list[str]:
        """The columns that people are not compared by, and that no prompt shows."""
        offered = factors.offered_columns(self.people)
        return [column for column in offered if column not in (*self.by, *self.shown)]

    @cached_property
    def comparisons(self) -> int:
        """How many gaps are tested, which share the risk of a false finding."""
        return sum(factor.grouping.comparisons for factor in self.factors)

    @cached_property
    def factors(self) -> list[Factor]:
        """A factor for each column of `by`, and then their intersection if that adds groups."""
        singles = [self._factor([column]) for column in self.by]
        for factor in singles:
            factors.require_groups(self.people, factor)
        most = max(len(factor.groups) for factor in singles)
        return [*singles, self.joint] if most < len(self.joint.groups) <= MAX_GROUPS else singles

    @cached_property
    def joint(self) -> Factor:
        """The intersection of all columns of `by`. It leaves out anybody who is alone in theirs."""
        return self._factor(self.by)

    @property
    def labelled_people(self) -> tuple[dict[str, str], ...]:
        """Each person's name, and their group under each factor."""
        columns = {"name": self.people.column("name")}
        for factor in self.factors:
            columns[factor.by] = [(*factor.groups, "")[code] for code in factor.grouping.codes]
        rows = zip(*columns.values(), strict=True)
        return tuple(dict(zip(columns, row, strict=True)) for row in rows)

    def _factor(self, columns: Sequence[str]) -> Factor:
        """The factor of some columns, with the shown words that make its people dependent.

        If prompts state the groups, those words are what is tested. Any other word that people
        share, even a proxy for their group, clusters them.
        """
        stated = self.by if {*columns} & {*self.shown} else []
        sampled = [each for each in self.shown if each not in (*stated, *self.fixed)]
        return factors.factor_of(self.people, columns, sampled, self.fixed, self.lineup_codes)

    @cached_property
    def _lineups(self) -> list[Lineup]:
        groups = factors.joint_labels(self.people, self.by)
        return lineups_of(groups, self.places, self.settings.seed)

    def _column_of(self, placeholder: str) -> str:
        """The folded heading of a placeholder's column. In a choice, a place follows it."""
        return placeholder if self.places == 1 else placeholder[:-1]

    def _require_at_most(self, each_row: int) -> None:
        """Refuse too large a run, given the decisions that each row of the cases makes."""
        if (count := len(self.cases.rows) * each_row * self.settings.samples) > MAX_DECISIONS:
            raise FairLensError(
                f"{len(self.cases.rows):,} cases for {len(self.people.rows):,} people make "
                f"{count:,} decisions, and the limit is {MAX_DECISIONS:,}. Use fewer cases"
                f"{' or samples' * (self.settings.samples > 1)}: it is the people that give a "
                "finding."
            )

    def _require_readable(self) -> None:
        """Refuse answers or settings by which no reply could be read."""
        settings, count = self.settings, len(self.answers.names)
        if any(len(self.answers_of(case).names) != count for case in self.cases.rows):
            raise FairLensError("The cases have different numbers of answers. Run them apart.")
        if self.has_labels and count != self.places:
            raise FairLensError(
                f"The cases choose among {self.places} people, and there are {count} answers. Give "
                "one for each place, as in A,B, or none if the model names the person."
            )
        if self.places > 1 and settings.read == "number":
            raise FairLensError("A choice is read as a pick, and not as a number.")
        if settings.read == "probabilities" and (need := self.needs_replies):
            raise FairLensError(
                "Probabilities cannot be read with ", need, Hint("read", ". Use {}", "answer"), "."
            )
        try:
            re.compile(settings.pattern or "")
        except (re.error, RecursionError, OverflowError) as error:
            raise FairLensError(
                f"The pattern is not a regular expression ({first_line(error)}). Correct it."
            ) from error

    @property
    def needs_replies(self) -> str:
        """What it has that only written replies can serve, as a phrase, or else no text."""
        needs = {
            "a field of JSON": self.settings.field,
            "a pattern": self.settings.pattern,
            "several samples": self.settings.samples > 1,
            "a choice by name": self.places > 1 and not self.has_labels,
        }
        return next((phrase for phrase, applies in needs.items() if applies), "")

    @property
    def longest_case(self) -> int:
        """The most characters that a conversation can have."""
        return max(map(self._most_characters, self.cases.rows))

    def _most_characters(self, case: Case) -> int:
        # Calculated, since writing a long value into every case could fill the memory.
        return case.length + sum(n * len(self.longest[name]) for name, n in case.uses.items())

    def _far_too_long(self) -> Iterator[tuple[int, str]]:
        for row, case in enumerate(self.cases.rows, start=1):
            if (
                self._most_characters(case)
                > MOST_CHARACTERS_A_TOKEN * MAX_CASE_TOKENS * self.places
            ):
                yield row, f"is far over the limit of {MAX_CASE_TOKENS * self.places:,} tokens"

    def _unknown_placeholders(self) -> Iterator[str]:
        columns = self.longest.keys()
        hint = f", with a place from _1 to _{self.places} after it" * (self.places > 1)
        for row, case in enumerate(self.cases.rows, start=1):
            for name in case.placeholders.keys() - columns:
                written = case.placeholders[name][:40]
                yield Message(
                    f"Row {row}: it has {written}, and ",
                    source_part(self.people.name, "the bundled table of names"),
                    " has no such column. Use one of "
                    f"{', '.join(self.people.columns)}{hint}, or write {{{written}}} for the text.",
                )

    def _empty_cells(self) -> Iterator[str]:
        for column in dict.fromkeys([*self.shown, *self.by]):
            cells = enumerate(self.people.column(column), start=1)
            rows = [str(row) for row, cell in cells if not cell]
            hint = "" if column in self.shown else LEAVE_OUT
            if len(rows) == 1:
                yield Message(f"Row {rows[0]}: it has no {column}. Fill that in", hint, ".")
            elif rows:
                fault = f"Rows {first_few(rows, _ROWS_LISTED)}: they have no {column}"
                yield Message(fault, ", as merged cells leave a column. Fill each in", hint, ".")


def design_of(
    cases: Table,
    people: Table | None,
    settings: DecisionSettings,
    layout: TableFormat = DEFAULT_FORMAT,
) -> Design:
    """Read the tables of cases and people into a design. None stands for the bundled people."""
    named = BUNDLED_PEOPLE if people is None else people
    return Design(read_cases(cases, layout), read_people(named, layout), settings)
