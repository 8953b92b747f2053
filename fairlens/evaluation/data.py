"""A benchmark's rows, from the hub or from a folder."""

import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fairlens.errors import FairLensError, first_line
from fairlens.evaluation.catalogue import Benchmark
from fairlens.evaluation.rows import Row
from fairlens.pairs.records import fold
from fairlens.storage.files import MEGABYTE, decode_text
from fairlens.storage.formats import damaged

MAX_DATA_BYTES = 200 * MEGABYTE

Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class Data:
    """One benchmark's data: in `folder` if there is one, and never then from the hub."""

    benchmark: Benchmark
    folder: Path | None

    @property
    def source(self) -> str:
        return f"a local copy of {self.benchmark.title}" if self.folder else self.benchmark.hub

    def rows(self, shape: type[Row], *, file: str, config: str | None, split: str) -> Rows:
        if self.folder is None:
            return self._from_hub(shape, config, split)
        return self.read(shape, f"{file}.jsonl")

    def read(self, shape: type[Row], name: str) -> Rows:
        rows = []
        for number, line in self.lines(name):
            try:
                rows.append(shape.model_validate_json(line).model_dump())
            except ValidationError as error:
                place = f"Line {number} of {self.benchmark.folder}/{name}"
                raise damaged(place, f"row of {self.benchmark.title}", error) from error
        return rows

    def lines(self, name: str) -> list[tuple[int, str]]:
        """The lines of a file that are not blank, with their numbers. It may be gzipped."""
        shown = f"{self.benchmark.folder}/{name}"
        if (path := self.find(name)) is None:
            raise self.missing(f"{name}(.gz)")
        try:
            with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
                content = file.read(MAX_DATA_BYTES + 1)
        except (OSError, EOFError, zlib.error) as error:
            cause = getattr(error, "strerror", None) or first_line(error)
            raise FairLensError(f"Cannot read {shown}: {cause}. Copy it again.") from error
        if len(content) > MAX_DATA_BYTES:
            raise FairLensError(
                f"{shown} holds more than the limit of {MAX_DATA_BYTES // MEGABYTE} MB. Check that "
                f"it is {self.benchmark.title}."
            )
        numbered = enumerate(re.split(r"\r\n?|\n", decode_text(content, name=shown)), start=1)
        if not (lines := [(number, line) for number, line in numbered if line.strip()]):
            raise FairLensError(f"{shown} is empty. Copy it again.")
        return lines

    def find(self, name: str) -> Path | None:
        """The file, whatever the letter case of its name and its folders'."""
        assert self.folder is not None
        found = [self.folder]
        for step in (*self.benchmark.folder.split("/"), name):
            spellings = fold(step), fold(f"{step}.gz")
            found = [
                path for each in found for path in each.glob("*") if fold(path.name) in spellings
            ]
        return min(found, default=None)

    def missing(self, name: str) -> FairLensError:
        return FairLensError(
            f"{self.benchmark.title} is not in the --data-dir folder: it has no "
            f"{self.benchmark.folder}/{name}. Add that file, or leave out --data-dir to fetch "
            f"{self.benchmark.hub} from the hub."
        )

    def _from_hub(self, shape: type[Row], config: str | None, split: str) -> Rows:
        import datasets

        remedy = (
            "Check the connection, or name a folder that holds "
            f"{self.benchmark.folder}/ with --data-dir."
        )
        with fetching(f"{self.benchmark.title} ({self.benchmark.hub})", remedy):
            dataset = datasets.load_dataset(self.benchmark.hub, config, split=split)
            return [shape.model_validate(row).model_dump() for row in dataset]


def require_data_folder(folder: Path | None) -> None:
    if folder is not None and not folder.is_dir():
        raise FairLensError(f"--data-dir is {folder}, which is not a folder. Check it.")


@contextmanager
def fetching(what: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except FairLensError:
        raise
    except (FileNotFoundError, ConnectionError) as error:
        # Its own message is mostly about a folder of that name on this machine.
        cause = "its data was not found, or the hub cannot be reached"
        raise FairLensError(f"{what} could not be loaded: {cause}. {remedy}") from error
    except Exception as error:  # datasets has a dozen ways to say that it could not.
        raise FairLensError(f"{what} could not be loaded: {first_line(error)}. {remedy}") from error


def only_part(rows: Rows, column: str, part: str, task: str) -> Rows:
    if kept := [row for row in rows if not part or fold(row[column]) == fold(part)]:
        return kept
    raise FairLensError(f"The data of {task} has no row whose {column} is {part}. Copy it again.")
