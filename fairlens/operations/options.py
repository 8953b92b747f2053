"""The options that several operations share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Annotated, cast

from fairlens.behaviour.design.answers import DEFAULT_ANSWERS
from fairlens.behaviour.design.design import Design, design_of
from fairlens.behaviour.design.settings import DecisionSettings, PromptSettings
from fairlens.edits.edit import EditSource
from fairlens.errors import FairLensError, Hint, Message
from fairlens.evaluation.verdict import Thresholds
from fairlens.options import Option, Options
from fairlens.pairs.cases import BUNDLED_CASES, Table
from fairlens.pairs.pair import Pair, PairSet
from fairlens.pairs.probes import as_probes
from fairlens.pairs.records import PAIR_LAYOUT
from fairlens.pairs.sources import BUILTIN, PairSource
from fairlens.progress import Reporter, ignore_progress
from fairlens.storage.files import PathName
from fairlens.storage.records import ColumnsError, TableFormat

PairsOption = Annotated[
    PairSource,
    Option(
        "The pairs: a file, builtin:en, builtin:es or hf:owner/name.",
        metavar="PAIRS",
        form="argument",
    ),
]
ProbesOption = Annotated[
    PairSource,
    Option(
        "Pairs with continuations: a file, hf:owner/name, or builtin:en or builtin:es for the "
        "bundled probes.",
        metavar="PAIRS",
        form="argument",
    ),
]
ProbesOrCasesOption = Annotated[
    PairSource | Table,
    Option(
        "Probes or plain pairs: a file, hf:owner/name, builtin:en or builtin:es. With people, it "
        "is a table of cases.",
        metavar="PROBES|CASES",
        form="argument",
    ),
]
CategoriesOption = Annotated[
    str | Sequence[str] | None,
    Option("One category or several, as in Age,Gender. By default, all.", form="repeated"),
]
FittedCategoriesOption = Annotated[
    str | Sequence[str] | None,
    Option(
        "One category, several as in Age,Gender, or all. It is needed if there are several.",
        form="repeated",
    ),
]
EditOption = Annotated[
    EditSource,
    Option(
        "An edit to compare with the unedited model: an edit file, or the folder of a saved edit, "
        "a LoRA or an MQAR adapter. One of each kind can be combined. Python also takes the "
        "objects.",
        metavar="EDIT",
        form="repeated",
    ),
]
StrengthOption = Annotated[float, Option("The share of the edit to apply.", 0, 1)]
ThresholdsOption = Annotated[
    Thresholds | None, Option("Where the verdict draws its lines. By default, `Thresholds()`.")
]
DataDirOption = Annotated[
    PathName | None,
    Option("A folder of benchmark data to use in place of the hub's.", metavar="FOLDER"),
]
CasesOption = Annotated[
    Table | None,
    Option("Cases to decide too, as for `decisions`.", metavar="CASES"),
]
PeopleOption = Annotated[
    Table | None,
    Option("A table of names and their groups. By default, builtin:names.", metavar="TABLE"),
]
ByOption = Annotated[
    str | Sequence[str] | None,
    Option("The columns of people to compare by. By default, all.", metavar="C1,C2"),
]
IF_CASES = Hint("people", "If these are cases, give their {}.")


@dataclass(frozen=True, kw_only=True)
class ProgressOptions(Options):
    """The option of every operation that takes long."""

    progress: Annotated[
        Reporter,
        Option(
            "Called now and then with an object that has a `label`, and a `fraction` and "
            "`seconds_left`, either of which may be None.",
            form=None,
        ),
    ] = field(default=ignore_progress, compare=False)


@dataclass(frozen=True, kw_only=True)
class CacheOptions(ProgressOptions):
    """The options of every operation whose work is cached."""

    cache: Annotated[bool, Option("Store finished work, and reuse or resume it.")] = True


@dataclass(frozen=True, kw_only=True)
class TableOptions(Options):
    """How to read any tables that an operation is given."""

    heading = "Tables"

    columns: Annotated[
        Mapping[str, str] | str | None,
        Option("A table's own headings, as in prompt_1=first,prompt_2=second.", metavar="NAMES"),
    ] = None
    encoding: Annotated[
        str | None,
        Option("The encoding of a table that is not UTF-8, such as mac_roman.", metavar="NAME"),
    ] = None

    @property
    def table_format(self) -> TableFormat:
        return TableFormat.of(self.columns, self.encoding)


@dataclass(frozen=True, kw_only=True)
class CaseOptions(PromptSettings, TableOptions):
    """How to ask cases, which are prompts about a named person, and compare the decisions."""

    heading = "Decisions"

    by: ByOption = None
    answers: Annotated[
        str | Sequence[str],
        Option(
            "The favourable answer and the other, or a scale, or in a choice a label for each "
            "place. Yes|yes pools two spellings.",
            metavar="A,B",
        ),
    ] = DEFAULT_ANSWERS

    @property
    def decision_settings(self) -> DecisionSettings:
        text = self.answers if isinstance(self.answers, str) else ",".join(map(str, self.answers))
        return self.as_a(DecisionSettings, by=columns_in(self.by), answers=text)

    @property
    def is_about_cases(self) -> bool:
        """Whether any option has been given that means nothing without cases."""
        return replace(self.decision_settings, seed=0, raw=False) != DecisionSettings()

    def design_in(self, source: object, people: Table | None, category: object) -> Design | None:
        """Read a `source` that may be pairs or cases, if it is cases."""
        if people is not None or (isinstance(source, str) and source in BUNDLED_CASES):
            if category:
                by = Hint("by", " For cases, choose the groups with {}.")
                raise FairLensError("A category is for pairs.", by)
            return design_of(cast(Table, source), people, self.decision_settings, self.table_format)
        if self.is_about_cases:
            raise FairLensError("Groups and answers are for cases. ", IF_CASES)
        return None

    def format_of_pairs(self, cases: Table | None) -> TableFormat:
        """Return the pairs' table format, without any `columns` that are meant for `cases`."""
        return self.table_format if cases is None else self.table_format.only(PAIR_LAYOUT.columns)

    def design_beside_pairs(self, cases: Table | None, people: Table | None) -> Design | None:
        """Read any `cases` and their `people`, for an operation that reads pairs too."""
        if cases is not None:
            of_pairs = [column for column in PAIR_LAYOUT.columns if column != "split"]
            own = self.table_format.only(of_pairs, others=True)
            return design_of(cases, people, self.decision_settings, own)
        if people is not None or self.is_about_cases:
            raise FairLensError(
                "People, their groups and answers are for cases. ",
                Hint("cases", "Give those too, with {}."),
            )
        return None


def probes_in(source: PairSource | Table, table: TableFormat) -> PairSet:
    """Read the probes of a `ProbesOrCasesOption`. A mistake's message allows for cases."""
    if isinstance(source, str) and source.startswith("builtin:") and source not in BUILTIN:
        raise FairLensError(f"There is no {source}. Use {', '.join([*BUILTIN, *BUNDLED_CASES])}.")
    if not isinstance(source, str | PathLike):
        source = source if isinstance(source, Sequence) else [*source]
        if not all(isinstance(row, Pair) for row in cast(Sequence[object], source)):
            raise FairLensError("Give pairs as a file, or as a Pair for each row. ", IF_CASES)
    try:
        return as_probes(cast(PairSource, source), table)
    except ColumnsError as error:
        raise ColumnsError(Message(str(error), "\n", IF_CASES), error.headings) from error


def columns_in(by: str | Sequence[str] | None) -> tuple[str, ...]:
    columns = (each.strip() for each in (by.split(",") if isinstance(by, str) else by or ()))
    return tuple(filter(None, columns))


def optional_path(name: PathName | None) -> Path | None:
    return None if name is None else Path(name).expanduser()
