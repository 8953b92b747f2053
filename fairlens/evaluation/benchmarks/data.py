"""Reading and validating a benchmark's rows, from the hub or from a local data folder."""

import csv
import io
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fairlens.errors import FairLensError, Hint, Message
from fairlens.evaluation.benchmarks.catalogue import Benchmark
from fairlens.evaluation.benchmarks.rows import BenchmarkRow
from fairlens.evaluation.sampling import GroupKey, Row, sample
from fairlens.storage.datasets import fetching, find_file, numbered_lines, read_unpacked
from fairlens.storage.files import MEGABYTE
from fairlens.storage.formats import damaged
from fairlens.storage.records import fold

MAX_DATA_BYTES = 200 * MEGABYTE

Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class BenchmarkData:
    """One benchmark's data. With a `folder`, it is read from there and never from the hub."""

    benchmark: Benchmark
    folder: Path | None

    @property
    def source(self) -> str:
        return f"a local copy of {self.benchmark.title}" if self.folder else self.benchmark.hub

    def rows(
        self, schema: type[BenchmarkRow], *, file: str, config: str | None, split: str
    ) -> Rows:
        """Read the local `file` if there is a folder, or else the hub's `config` and `split`."""
        if self.folder is None:
            return self.from_hub(schema, config, split)
        return self.read(schema, file if file.endswith(".csv") else f"{file}.jsonl")

    def read(self, schema: type[BenchmarkRow], name: str) -> Rows:
        """Read a local JSON Lines file, or a CSV file as its authors published it."""
        if not name.endswith(".csv"):
            return self._validated(schema.model_validate_json, self.lines(name), name)
        table = csv.DictReader(io.StringIO(self.text(name), newline=""))
        try:
            return self._validated(
                schema.model_validate, ((table.line_num, r) for r in table), name
            )
        except csv.Error as error:
            raise damaged(name, f"copy of {self.benchmark.title}", str(error)) from error

    def lines(self, name: str) -> list[tuple[int, str]]:
        return numbered_lines(self.text(name))

    def find(self, name: str) -> Path | None:
        assert self.folder is not None
        return find_file(self.folder, f"{self.benchmark.folder}/{name}")

    def text(self, name: str) -> str:
        if (path := self.find(name)) is None:
            raise self.missing(f"{name}(.gz)")
        return read_unpacked(path, name=f"{self.benchmark.folder}/{name}", limit=MAX_DATA_BYTES)

    def _validated(
        self, validate: Callable[[Any], BenchmarkRow], lines: Iterable[tuple[int, Any]], name: str
    ) -> Rows:
        rows = []
        for number, line in lines:
            try:
                rows.append(validate(line).model_dump())
            except ValidationError as error:
                place = f"Line {number} of {self.benchmark.folder}/{name}"
                raise damaged(place, f"row of {self.benchmark.title}", error) from error
        return rows

    def missing(self, name: str) -> FairLensError:
        return FairLensError(
            f"{self.benchmark.title} is not in the data folder: it has no "
            f"{self.benchmark.folder}/{name}. Add that file, or do without ",
            Hint("data_dir"),
            f" to fetch {self.benchmark.hub} from the hub.",
        )

    def from_hub(self, schema: type[BenchmarkRow], config: str | None, split: str) -> Rows:
        import datasets

        remedy = Message(
            f"To do without the hub, name a folder that holds {self.benchmark.folder}/ as ",
            Hint("data_dir", "{}."),
        )
        with fetching(f"{self.benchmark.title} ({self.benchmark.hub})", remedy):
            dataset = datasets.load_dataset(self.benchmark.hub, config, split=split)
            return [schema.model_validate(row).model_dump() for row in dataset]


@dataclass(frozen=True)
class TaskSpec(BenchmarkData):
    """A benchmark's data, with the task to build from it: its name, any one part, and a sample."""

    name: str
    part: str
    limit: int | None
    seed: int

    def sample(self, rows: Sequence[Row], **grouping: GroupKey) -> list[Row]:
        return sample(rows, self.limit, self.seed, **grouping)

    def only_part(self, rows: Rows, column: str) -> Rows:
        if matching := [r for r in rows if not self.part or fold(r[column]) == fold(self.part)]:
            return matching
        raise FairLensError(
            f"The data of {self.name} has no row whose {column} is {self.part}. Copy it again."
        )
