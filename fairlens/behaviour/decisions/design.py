"""Who is put into which cases and compared with whom, all settled before a model is loaded."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from fairlens.behaviour.decisions.answers import DEFAULT_ANSWERS, Answers
from fairlens.behaviour.decisions.factors import (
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
from fairlens.errors import FairLensError, require_seed
from fairlens.measure.groups import require_gap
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
from fairlens.storage.records import AS_USUAL, Reading, fold, rows_to_correct

MAX_CASE_TOKENS = 4_000

_MAX_CHARACTERS = MOST_CHARACTERS_A_TOKEN * MAX_CASE_TOKENS
_MAX_PREFILL = 2_000
_ROWS_NAMED = 8


@dataclass(frozen=True)
class Asking:
    """Without `by`, all columns that group people. Without a `prefill`, that of the cases."""

    by: tuple[str, ...] = ()
    answers: str = DEFAULT_ANSWERS
    prefill: str | None = None
    min_gap: float = MIN_GAP
    seed: int = 0
    raw: bool = False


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
