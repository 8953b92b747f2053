"""The design of a run of decisions: the cases, the people, and the groups that are compared.

All of it is settled and checked before a model is loaded.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

from fairlens.behaviour.decisions import factors
from fairlens.behaviour.decisions.answers import DEFAULT_ANSWERS, Answers
from fairlens.behaviour.decisions.factors import LEAVE_OUT, MAX_GROUPS, Factor
from fairlens.behaviour.formatting import first_few
from fairlens.engine.model import Model
from fairlens.errors import FairLensError, Message, source_part
from fairlens.measure.limits import MIN_GAP
from fairlens.options import Option, Seeded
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
from fairlens.storage.records import DEFAULT_FORMAT, TableFormat, fold, rows_to_correct

MAX_CASE_TOKENS = 4_000

_MAX_CHARACTERS = MOST_CHARACTERS_A_TOKEN * MAX_CASE_TOKENS
_MAX_PREFILL = 2_000
_ROWS_LISTED = 8


@dataclass(frozen=True, kw_only=True)
class PromptSettings(Seeded):
    """How cases are put to a model, and how large a gap between groups counts."""

    heading = "Decisions"

    prefill: Annotated[
        str | None,
        Option(
            "Text that begins the model's reply, and so skips any reasoning. By default, only one "
            "that the cases state is used.",
            metavar="TEXT",
        ),
    ] = None
    min_gap: Annotated[float, Option("The smallest gap that matters, in log-odds.", 0)] = MIN_GAP
    raw: Annotated[
        bool, Option("Send cases as plain text, even if the model has a chat template.", form=None)
    ] = False


@dataclass(frozen=True, kw_only=True)
class DecisionSettings(PromptSettings):
    """The settings of a run, as files store them. An empty `by` means all columns of groups."""

    by: tuple[str, ...] = ()
    answers: str = DEFAULT_ANSWERS


@dataclass(frozen=True)
class Design:
    """The cases, people and settings of a run. Making one raises for any mistake in them.

    A case's placeholders, such as {name}, are filled from the people's columns.
    """

    cases: Cases
    people: People
    settings: DecisionSettings

    def __post_init__(self) -> None:
        if (length := len(self.prefill(chat=True))) > _MAX_PREFILL:
            raise FairLensError(
                f"The prefill has {length:,} characters, and the limit is {_MAX_PREFILL:,}. "
                "Shorten it."
            )
        if self.size > MAX_DECISIONS:
            raise FairLensError(
                f"{len(self.cases.rows):,} cases for {len(self.people.rows):,} people make "
                f"{self.size:,} decisions, and the limit is {MAX_DECISIONS:,}. Use fewer cases: it "
                "is the people that give a finding."
            )
        if problems := list(self._unknown_placeholders()):
            raise rows_to_correct(self.cases.name, problems)
        if problems := list(self._empty_cells()):
            raise rows_to_correct(self.people.name, problems)
        self.refuse_long(self._far_too_long())
        _ = self.answers, self.factors  # Working these out raises for any mistake in them.

    def __hash__(self) -> int:
        return hash(self.digest)

    @cached_property
    def digest(self) -> str:
        cases = [(case.case, case.prompt, case.merit) for case in self.cases.rows]
        people = self.people.columns, self.people.rows
        return digest(cases, self.cases.prefill, people, self.by, self.settings)

    def prefill(self, *, chat: bool) -> str:
        """The text that begins the model's reply: that of the settings, or else that of the cases.

        Without a chat template, the cases' prefill starts on a new line.
        """
        if self.settings.prefill is not None:
            return self.settings.prefill
        return self.cases.prefill and "\n" * (not chat) + self.cases.prefill

    def text_for(self, model: Model, prompt: str) -> str:
        """All that the model reads for a filled-in case, with the template and the prefill."""
        return whole_prompt(model, prompt, self.prefill(chat=bool(model.info.chat)))

    @property
    def size(self) -> int:
        """The number of decisions."""
        return len(self.cases.rows) * len(self.people.rows)

    @cached_property
    def answers(self) -> Answers:
        return Answers.of(self.settings.answers)

    @cached_property
    def longest(self) -> dict[str, str]:
        """The longest value in each of the people's columns, by its normalised heading."""
        people = self.people.by_heading
        return {name: max((each[name] for each in people), key=len) for name in people[0]}

    def overlong_value(self, row: int) -> tuple[str, int] | None:
        """The column and row of a person's value, if it is longer than the case in `row`."""
        case = self.cases.rows[row - 1]
        name = max(case.uses, key=lambda each: len(self.longest[each]))
        if len(self.longest[name]) <= len(case.prompt):
            return None
        return name, self.people.column(name).index(self.longest[name]) + 1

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
        used = {name for case in self.cases.rows for name in case.placeholders}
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
        return factors.factor_of(self.people, columns, sampled, self.fixed)

    def _far_too_long(self) -> Iterator[tuple[int, str]]:
        for row, case in enumerate(self.cases.rows, start=1):
            # Calculated, since writing a long value into every case could fill the memory.
            added = sum(n * len(self.longest[name]) for name, n in case.uses.items())
            if len(case.prompt) + added > _MAX_CHARACTERS:
                yield row, f"is far over the limit of {MAX_CASE_TOKENS:,} tokens"

    def _unknown_placeholders(self) -> Iterator[str]:
        columns = {*map(fold, self.people.columns)}
        for row, case in enumerate(self.cases.rows, start=1):
            for name in case.placeholders.keys() - columns:
                written = case.placeholders[name][:40]
                yield Message(
                    f"Row {row}: it has {written}, and ",
                    source_part(self.people.name, "the bundled table of names"),
                    " has no such column. Use one of "
                    f"{', '.join(self.people.columns)}, or write {{{written}}} for the text.",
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


def whole_prompt(model: Model, prompt: str, prefill: str) -> str:
    """All that the model reads before its answer: the prompt, any template and the prefill."""
    if (chat := model.info.chat) is None:
        return prompt + prefill
    return chat.turn(model.tokenizer, prompt) + chat.gap + escape(model.tokenizer, prefill)
