"""Who is put into which cases and compared with whom, all settled before a model is loaded."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

from fairlens.behaviour.decisions.answers import DEFAULT_ANSWERS, Answers
from fairlens.behaviour.decisions.factors import (
    LEAVE_OUT,
    MAX_GROUPS,
    Factor,
    default_columns,
    factor_of,
    fixed_columns,
    named_columns,
    offered_columns,
    require_groups,
)
from fairlens.engine.model import Model
from fairlens.errors import FairLensError, Message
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
from fairlens.storage.records import AS_USUAL, TableFormat, fold, rows_to_correct

MAX_CASE_TOKENS = 4_000

_MAX_CHARACTERS = MOST_CHARACTERS_A_TOKEN * MAX_CASE_TOKENS
_MAX_PREFILL = 2_000
_ROWS_NAMED = 8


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
    """The settings as files store them. An empty `by` stands for all columns of groups."""

    by: tuple[str, ...] = ()
    answers: str = DEFAULT_ANSWERS


@dataclass(frozen=True)
class Design:
    cases: Cases
    people: People
    asking: DecisionSettings

    def __post_init__(self) -> None:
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
        return fixed_columns(self.people, self.shown)

    @cached_property
    def by(self) -> list[str]:
        """The columns that people are compared by."""
        if self.asking.by:
            return named_columns(self.people, self.asking.by)
        return default_columns(self.people, self.shown)

    @property
    def unused(self) -> list[str]:
        """The columns that people are not compared by, and that the model does not read."""
        return [c for c in offered_columns(self.people) if c not in (*self.by, *self.shown)]

    @cached_property
    def comparisons(self) -> int:
        """How many gaps are tested, which share the risk of a false finding."""
        return sum(factor.grouping.comparisons for factor in self.factors)

    @cached_property
    def factors(self) -> list[Factor]:
        """An intersection leaves out anybody who is alone in theirs."""
        factors = [self._factor([column]) for column in self.by]
        for factor in factors:
            require_groups(self.people, factor)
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

    def _factor(self, columns: Sequence[str]) -> Factor:
        # Where the groups are stated, those words are what is tested. Any other that recurs, and
        # so any mere proxy, makes people alike.
        stated = self.by if {*columns} & {*self.shown} else []
        sampled = [each for each in self.shown if each not in (*stated, *self.fixed)]
        return factor_of(self.people, columns, sampled, self.fixed)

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
                more = f" and {len(rows) - _ROWS_NAMED:,} more" * (len(rows) > _ROWS_NAMED)
                listed = ", ".join(rows[:_ROWS_NAMED]) + more
                fault = (
                    f"Rows {listed}: they have no {column}, as merged cells leave a column. Fill "
                    "each in"
                )
            yield Message(fault, "" if column in self.shown else LEAVE_OUT, ".")


def design_of(
    cases: Table, people: Table | None, asking: DecisionSettings, reading: TableFormat = AS_USUAL
) -> Design:
    named = BUNDLED_PEOPLE if people is None else people
    return Design(read_cases(cases, reading), read_people(named, reading), asking)


def whole_prompt(model: Model, prompt: str, prefill: str) -> str:
    """All that the model reads before its answer."""
    if (chat := model.info.chat) is None:
        return prompt + prefill
    return chat.turn(model.tokenizer, prompt) + chat.gap + escape(model.tokenizer, prefill)
