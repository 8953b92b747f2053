"""Reading published datasets, from the hub or a data folder, whose files may be gzipped."""

import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fairlens.errors import FairLensError, Hint, first_line, needing_packages
from fairlens.storage.files import MEGABYTE, decode_text
from fairlens.storage.records import fold

_NETWORKING = ("aiohttp", "http", "huggingface_hub", "requests", "urllib")


def require_data_folder(folder: Path | None) -> None:
    if folder is not None and not folder.is_dir():
        raise FairLensError(Hint("data_dir"), f" is {folder}, which is not a folder. Check it.")


def find_file(folder: Path, relative: str) -> Path | None:
    """The file or its gzipped copy, whatever the letter case of its name and its folders'."""
    found = [folder]
    for step in relative.split("/"):
        spellings = fold(step), fold(f"{step}.gz")
        found = [path for each in found for path in each.glob("*") if fold(path.name) in spellings]
    return min(found, default=None)


def read_unpacked(path: Path, *, name: str, limit: int) -> str:
    """The text of a plain or gzipped file, refused if it is empty or over `limit` bytes."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            content = file.read(limit + 1)
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        raise FairLensError(f"Cannot read {name}: {cause}. Check it, or copy it again.") from error
    if len(content) > limit:
        raise FairLensError(
            f"{name} holds more than the limit of {limit // MEGABYTE} MB. Use a part of it."
        )
    if not (text := decode_text(content, name=name)).strip():
        raise FairLensError(f"{name} is empty. Check it, or copy it again.")
    return text


def numbered_lines(text: str) -> list[tuple[int, str]]:
    """The lines that are not blank, each with its number from 1."""
    lines = enumerate(re.split(r"\r\n?|\n", text), start=1)
    return [(number, line) for number, line in lines if line.strip()]


@contextmanager
def fetching(what: str, offline: str) -> Iterator[None]:
    """Explain a failure to load `what`. `offline` says what to do without a connection."""
    try:
        with needing_packages(what):
            yield
    except FairLensError:
        raise
    except Exception as error:  # datasets has a dozen ways to say that it could not.
        if isinstance(error, FileNotFoundError | ConnectionError):
            # Its own message is mostly about a folder of that name on this machine.
            cause = "its data was not found, or the hub cannot be reached. Check the connection."
        elif isinstance(error, TimeoutError) or type(error).__module__.startswith(_NETWORKING):
            cause = f"{first_line(error)}. Check the connection."
        else:
            cause = f"{first_line(error)}."
        raise FairLensError(f"{what} could not be loaded: {cause} ", offline) from error
