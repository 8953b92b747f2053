"""Blobs: pairs, edits and uploaded files, which are too large to send with every message.

A workspace names one by its digest, in a `BlobRef`. The browser tab keeps the content, and sends it
again if the server has lost its copy.
"""

import base64
import hashlib
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from pydantic import TypeAdapter

from fairlens.dashboard.workspace.values import BlobRef
from fairlens.edits.edit import Edit, edit_file_bytes
from fairlens.edits.gains import NeuronGains
from fairlens.errors import FairLensError
from fairlens.pairs.pair import Pair, PairSet
from fairlens.storage.files import MEGABYTE

Value = TypeVar("Value")

_PAIRS = TypeAdapter(tuple[Pair, ...])


def pack(data: bytes) -> str:
    """Compress bytes into base64 text, which a browser can store."""
    return base64.b64encode(zlib.compress(data)).decode()


def unpack(text: str, limit: int) -> bytes:
    """Undo `pack`. Raises ValueError for other text, or for more than `limit` bytes of data."""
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
    """Yield the path of a temporary file that holds `data`, for readers that take only a path."""
    with TemporaryDirectory() as folder:
        try:
            (path := Path(folder, Path(name).name)).write_bytes(data)
        except (OSError, ValueError) as error:
            raise FairLensError(f"A file cannot be called {name[:80]!r}. Rename it.") from error
        yield path


class BlobStore:
    """The server's copy of one page's blobs. `packed` has each one's text, by digest.

    No blob may unpack to more than `limit` bytes. Reading a damaged one raises `FairLensError`.
    """

    def __init__(self, limit: int) -> None:
        self.packed: dict[str, str] = {}
        self._limit = limit

    def put(self, packed: str) -> str:
        """Add a blob that is already packed, and return its digest."""
        digest = hashlib.sha256(packed.encode()).hexdigest()[:24]
        self.packed[digest] = packed
        return digest

    def store(self, name: str, data: bytes) -> BlobRef:
        """Add a blob, and return the reference to put in a workspace."""
        if len(data) > self._limit:
            raise FairLensError(
                f"{name} would be larger than this dashboard's limit of "
                f"{self._limit // MEGABYTE} MB. Use a part of it."
            )
        return BlobRef(name=name, digest=self.put(pack(data)))

    def store_pairs(self, pairs: PairSet) -> BlobRef:
        return self.store(pairs.name, _PAIRS.dump_json(pairs.pairs, exclude_defaults=True))

    def store_edit(self, edit: Edit) -> BlobRef:
        return self.store("the edit", edit_file_bytes(edit))

    def data(self, ref: BlobRef) -> bytes:
        with self._packed(ref) as packed:
            return unpack(packed, self._limit)

    def pairs(self, ref: BlobRef) -> PairSet:
        with self._packed(ref) as packed:
            return _pairs(ref.name, packed, self._limit)

    def edit(self, ref: BlobRef) -> Edit:
        with self._packed(ref) as packed:
            return _edit(packed, self._limit)

    def read_file(self, ref: BlobRef, reader: Callable[[Path], Value]) -> Value:
        """Return what `reader`, such as `load_scores`, makes of an uploaded file."""
        with self._packed(ref) as packed:
            value: Value = _read_file(reader, ref.name, packed, self._limit)
            return value

    @contextmanager
    def _packed(self, ref: BlobRef) -> Iterator[str]:
        """Yield a blob's packed text, and explain any failure to find or to decode it."""
        try:
            yield self.packed[ref.digest]
        except (KeyError, ValueError) as error:
            raise FairLensError(
                f"This tab's copy of {ref.name} is damaged. Load it again."
            ) from error


@lru_cache(maxsize=64)
def _pairs(name: str, packed: str, limit: int) -> PairSet:
    return PairSet(_PAIRS.validate_json(unpack(packed, limit)), name)


@lru_cache(maxsize=256)
def _edit(packed: str, limit: int) -> Edit:
    return Edit.of(NeuronGains.from_bytes(unpack(packed, limit)))


@lru_cache(maxsize=32)
def _read_file(reader: Callable[[Path], Any], name: str, packed: str, limit: int) -> Any:
    with as_file(name, unpack(packed, limit)) as path:
        return reader(path)
