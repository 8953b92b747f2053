"""The one exception that FairLens raises on purpose, and messages that name options."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, Self


class Hint(NamedTuple):
    """A part of a message that names an option, which each interface spells in its own way.

    `words` has `{}` where the option goes, together with any `value` that is suggested for it.
    An interface that lacks the option says `otherwise` instead.
    """

    option: str
    words: str = "{}"
    value: object = None
    otherwise: str = ""

    def worded(self, spell: "Spelling") -> str:
        spelt = spell(self.option, self.value)
        return self.otherwise if spelt is None else self.words.replace("{}", spelt)


# How an interface writes an option and a value, or None if it has no such option.
Spelling = Callable[[str, object], str | None]


def as_keyword(option: str, value: object) -> str:
    """Spell an option, and any value for it, as a keyword argument of the library."""
    return option if value is None else f"{option}={value!r}"


class Message(str):
    """Text in the library's wording, which keeps its parts so that others can word it too."""

    parts: tuple[str | Hint, ...]

    def __new__(cls, *parts: str | Hint) -> Self:
        message = super().__new__(cls, "".join(worded(part, as_keyword) for part in parts))
        message.parts = parts
        return message

    def __str__(self) -> Self:
        return self


def worded(text: str | Hint, spell: Spelling) -> str:
    """Return the text with its options as `spell` writes them. Plain text is left as it is."""
    if isinstance(text, Message):
        return "".join(worded(part, spell) for part in text.parts)
    return text.worded(spell) if isinstance(text, Hint) else text


class FairLensError(Exception):
    """A fault in a file, a name or a value. The message names the cause and the remedy."""

    def __init__(self, *parts: str | Hint) -> None:
        super().__init__(Message(*parts))


def occupied(folder: object, holding: str) -> FairLensError:
    """Make the error for an output folder whose content would be lost."""
    overwrite = Hint("overwrite", ", or add {}", True)
    return FairLensError(f"{folder} holds {holding}. Name another folder", overwrite, ".")


def source_part(name: str, on_the_page: str = "The bundled set") -> str | Hint:
    """The name of a set or table in a message. Nobody types "builtin:en" on the page."""
    return Hint("source", name, otherwise=on_the_page) if name.startswith("builtin:") else name


def first_line(error: BaseException) -> str:
    """Shorten another library's error, for quoting inside a message."""
    lines = str(error).strip().splitlines()
    return (lines[0] if lines else type(error).__name__)[:300].rstrip(".")


def missing_package(error: BaseException, work: str) -> FairLensError | None:
    """Make the error to raise instead, if `work` failed because an import did."""
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, ImportError):
        cause = cause.__cause__
    if cause is None:
        return None
    if isinstance(cause, ModuleNotFoundError) and cause.name:
        return FairLensError(
            f"{work} needs the Python module {cause.name}, which is not installed. Install the "
            "package that provides it."
        )
    return FairLensError(
        f"{work} needs a missing or broken Python package ({first_line(cause)}). Install it."
    )


@contextmanager
def needing_packages(work: str) -> Iterator[None]:
    """Turn a failed import inside the block into an error that names the missing package."""
    try:
        yield
    except FairLensError:
        raise
    except Exception as error:
        if explained := missing_package(error, work):
            raise explained from error
        raise
