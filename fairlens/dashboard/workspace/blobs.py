"""The large values that a workspace names. The browser tab keeps them, and the server a copy."""

import base64
import hashlib
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from pydantic import TypeAdapter

from fairlens.dashboard.workspace.values import BlobRef
from fairlens.edits.edit import Edit, edit_file_bytes
from fairlens.edits.gains import NeuronGains
from fairlens.errors import FairLensError
from fairlens.locate.scores import Scores, load_scores
from fairlens.pairs.cases import Cases, People, read_cases, read_people
from fairlens.pairs.pair import Pair, PairSet
from fairlens.storage.files import MEGABYTE

Value = TypeVar("Value")

_PAIRS = TypeAdapter(tuple[Pair, ...])


def pack(data: bytes) -> str:
    """As compressed text, which a browser can store."""
    return base64.b64encode(zlib.compress(data)).decode()


def unpack(text: str, limit: int) -> bytes:
    """Raises ValueError for text that `pack` did not make, or that holds more than `limit`."""
    reader = zlib.decompressobj()
    try:
        data = reader.decompress(base64.b64decode(text), limit)
    except zlib.error as error:
        raise ValueError(error) from error
    if not reader.eof:
        raise ValueError("It is cut short, or too long.")
    return data


@contextmanager
def as_file(name: str, data: bytes) -> Iterator[Path]:
    """For readers that take a path. The file is gone as soon as it has been read."""
    with TemporaryDirectory() as folder:
        try:
            (path := Path(folder, Path(name).name)).write_bytes(data)
        except (OSError, ValueError) as error:
            raise FairLensError(f"A file cannot be called {name[:80]!r}. Rename it.") from error
        yield path


class BlobStore:
    """`packed` has each value by its digest. None unpacks to more than `limit` bytes."""

    def __init__(self, limit: int) -> None:
        self.packed: dict[str, str] = {}
        self._limit = limit

    def put(self, packed: str) -> str:
        digest = hashlib.sha256(packed.encode()).hexdigest()[:24]
        self.packed[digest] = packed
        return digest

    def keep(self, name: str, data: bytes) -> BlobRef:
        if len(data) > self._limit:
            raise FairLensError(
                f"{name} would be larger than this dashboard's limit of "
                f"{self._limit // MEGABYTE} MB. Use a part of it."
            )
        return BlobRef(name=name, digest=self.put(pack(data)))

    def keep_pairs(self, pairs: PairSet) -> BlobRef:
        return self.keep(pairs.name, _PAIRS.dump_json(pairs.pairs, exclude_defaults=True))

    def keep_edit(self, edit: Edit) -> BlobRef:
        return self.keep("the edit", edit_file_bytes(edit))

    def data(self, kept: BlobRef) -> bytes:
        return self._read(lambda _, packed, limit: unpack(packed, limit), kept)

    def pairs(self, kept: BlobRef) -> PairSet:
        return self._read(_pairs, kept)

    def edit(self, kept: BlobRef) -> Edit:
        return self._read(_edit, kept)

    def scores(self, kept: BlobRef) -> Scores:
        return self._read(_scores, kept)

    def cases(self, kept: BlobRef) -> Cases:
        return self._read(_cases, kept)

    def people(self, kept: BlobRef) -> People:
        return self._read(_people, kept)

    def _read(self, read: Callable[[str, str, int], Value], kept: BlobRef) -> Value:
        try:
            return read(kept.name, self.packed[kept.digest], self._limit)
        except (KeyError, ValueError) as error:
            raise FairLensError(
                f"This tab's copy of {kept.name} is damaged. Load it again."
            ) from error


@lru_cache(maxsize=64)
def _pairs(name: str, packed: str, limit: int) -> PairSet:
    return PairSet(_PAIRS.validate_json(unpack(packed, limit)), name)


@lru_cache(maxsize=256)
def _edit(name: str, packed: str, limit: int) -> Edit:
    return Edit.of(NeuronGains.from_bytes(unpack(packed, limit)))


@lru_cache(maxsize=24)
def _scores(name: str, packed: str, limit: int) -> Scores:
    with as_file(name, unpack(packed, limit)) as path:
        return load_scores(path)


@lru_cache(maxsize=24)
def _cases(name: str, packed: str, limit: int) -> Cases:
    with as_file(name, unpack(packed, limit)) as path:
        return read_cases(path)


@lru_cache(maxsize=24)
def _people(name: str, packed: str, limit: int) -> People:
    with as_file(name, unpack(packed, limit)) as path:
        return read_people(path)
