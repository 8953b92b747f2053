"""Declaring an option once, for the library, the command line, the page and the reference.

An option is a field of an `Options` dataclass, annotated with an `Option`:

    rank: Annotated[int, Option("The rank of the update.", least=1, most=64)] = 8

A class takes in other groups of options by inheriting from them.
"""

import math
from dataclasses import MISSING, dataclass, fields
from functools import cache
from numbers import Real
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    ClassVar,
    Literal,
    NamedTuple,
    TypeVar,
    Union,
    cast,
    get_args,
    get_origin,
    get_type_hints,
)

from fairlens.errors import FairLensError, Hint

OptionGroup = TypeVar("OptionGroup", bound="Options")


@dataclass(frozen=True)
class Option:
    """What an option means, and the values that it accepts.

    Attributes:
        help: A sentence or two that hold in every interface.
        least: The smallest number that it accepts.
        most: The largest.
        metavar: What stands for its value in `--help`.
        form: How the command line takes it: as a "flag" such as `--rank 8`, a "repeated" flag, a
            positional "argument" or several "arguments". With None, it is not a flag.
        flag: Its name on the command line, where that is not the field's.
    """

    help: str
    least: float = -math.inf
    most: float = math.inf
    metavar: str | None = None
    form: Literal["flag", "repeated", "argument", "arguments"] | None = "flag"
    flag: str | None = None


class Declared(NamedTuple):
    """One option of a class, as `declared` finds it.

    `types` are the types that it accepts apart from None, which it accepts if it is `optional`.
    `heading` is that of its section in `--help`.
    """

    name: str
    types: tuple[Any, ...]
    optional: bool
    default: Any
    option: Option
    heading: str

    @property
    def is_required(self) -> bool:
        return self.default is MISSING

    @property
    def choices(self) -> tuple[str, ...]:
        return get_args(self.types[0]) if get_origin(self.types[0]) is Literal else ()

    @property
    def group(self) -> "type[Options] | None":
        """The option's class, if its value is itself a group of options, as `Thresholds` is."""
        kind, *others = self.types
        return kind if not others and isinstance(kind, type) and issubclass(kind, Options) else None

    @property
    def accepts(self) -> str:
        """The accepted values in words, such as "a whole number from 1 to 64", or "" if any."""
        if self.choices:
            return f"{', '.join(self.choices[:-1])} or {self.choices[-1]}"
        if self.types not in ((int,), (float,)):
            return ""
        least, most = (f"{end:,.10g}" for end in (self.option.least, self.option.most))
        span = f" from {least} up" if most == "inf" else f" from {least} to {most}"
        return f"a {'whole ' * (self.types == (int,))}number{span * (least != '-inf')}"

    @property
    def help(self) -> str:
        """The help text, followed by any limits."""
        is_limited = self.choices or self.option.least > -math.inf
        return self.option.help + f" It takes {self.accepts}." * bool(is_limited)

    def checked(self, value: Any) -> Any:
        """Return `value`, with any number as Python's own, or raise if it is not accepted."""
        if not self.accepts or (value is None and self.optional) or value in self.choices:
            return value
        within = isinstance(value, Real) and self.option.least <= float(value) <= self.option.most
        if not self.choices and within and math.isfinite(value):
            if self.types == (float,):
                return value if type(value) in (int, float) else float(value)
            if value == int(value):
                return int(value)
        name = Hint(self.name, otherwise=f"The {self.name.replace('_', ' ')}")
        raise FairLensError(name, f" is {value!r:.80}. Use {self.accepts}.")


@dataclass(frozen=True, kw_only=True)
class Options:
    """A group of options. Making one raises `FairLensError` for a value outside its limits."""

    # What `--help` lists the options that this very class declares under.
    heading: ClassVar[str] = ""

    def __post_init__(self) -> None:
        for each in declared(type(self)).values():
            object.__setattr__(self, each.name, each.checked(getattr(self, each.name)))

    def as_a(self, group: type[OptionGroup], **others: Any) -> OptionGroup:
        """Make a `group` from the options that it shares with this one, and any `others`."""
        shared = declared(group).keys() & declared(type(self)).keys()
        return group(**{name: getattr(self, name) for name in shared} | others)


def declared(group: type[Options]) -> dict[str, Declared]:
    """The options of a class by name: its own first, and then those of each base in turn."""
    return _declared(cast("type", group))


@cache
def _declared(group: type) -> dict[str, Declared]:
    hints, defaults = get_type_hints(group, include_extras=True), {f.name: f for f in fields(group)}
    found: dict[str, Declared] = {}
    for base in group.__mro__:
        for name in vars(base).get("__annotations__", ()):
            if get_origin(hints[name]) is Annotated:
                kind, option = get_args(hints[name])
                kinds = get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)
                types = tuple(each for each in kinds if each is not NoneType)
                default, heading = defaults[name].default, vars(base).get("heading", "")
                found.setdefault(
                    name, Declared(name, types, NoneType in kinds, default, option, heading)
                )
    return found


@dataclass(frozen=True, kw_only=True)
class Seeded(Options):
    """The option of every operation that draws at random."""

    seed: Annotated[int, Option("Seeds every random draw.", least=0, most=2**32 - 1)] = 0
