"""Reading and writing users' files, with errors that name the file."""

import hashlib
from os import PathLike
from pathlib import Path

import charset_normalizer

from fairlens.errors import FairLensError
from fairlens.storage.staging import flush, staging

PathName = str | PathLike[str]

MEGABYTE = 1_000_000


def read_start(path: PathName, length: int) -> bytes:
    try:
        with Path(path).open("rb") as file:
            return file.read(length)
    except OSError as error:
        raise FairLensError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def read_bytes(path: PathName, *, limit: int) -> bytes:
    """A file's content, refused if it is longer than `limit` bytes."""
    data = read_start(path, limit + 1)
    if len(data) > limit:
        raise FairLensError(
            f"{Path(path).name} is larger than the limit of {limit // MEGABYTE} MB. Split it up."
        )
    return data


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def decode_text(data: bytes, *, name: str) -> str:
    """Text from bytes in UTF-8, UTF-16 or Windows-1252."""
    match = charset_normalizer.from_bytes(
        data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0, preemptive_behaviour=False
    ).best()
    if match is None:
        raise FairLensError(f"{name} is not UTF-8, UTF-16 or Windows-1252 text. Save it as UTF-8.")
    return str(match)


def write_atomically(path: PathName, data: bytes, *, via: Path | None = None) -> None:
    """Write `data` so that `path` holds either all of it or what it held before.

    The file is made in the folder `via`, which is by default its own.
    """
    target = Path(path)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with staging(via or target.parent) as partial:
            (made := partial / "file").write_bytes(data)
            flush(made)
            made.replace(target)
    except OSError as error:
        raise unwritable(path, error) from error


def unwritable(path: PathName, error: OSError) -> FairLensError:
    return FairLensError(f"Cannot write {path}: {error.strerror or error}. Choose another place.")


def require_destination(path: Path, *, source: PathName) -> None:
    """Refuse, before the work is done, a place where its result must not go."""
    if path.resolve() == Path(source).resolve():
        raise FairLensError(f"Writing {path} would replace the input. Choose another name.")
    if path.is_dir():
        raise FairLensError(f"{path} is a folder. Name a file to write.")
