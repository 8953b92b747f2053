"""Reading and writing users' files, with errors that name the file."""

import hashlib
import io
import logging
import zipfile
from collections.abc import Mapping
from os import PathLike
from pathlib import Path

import charset_normalizer

from fairlens.errors import FairLensError, Hint, Message, first_line
from fairlens.storage.staging import flush, staging

PathName = str | PathLike[str]

MEGABYTE = 1_000_000

# Only for a table can the user name an encoding, so other files get the second remedy.
NAME_THE_ENCODING = Message(
    "If it is in another encoding, ",
    Hint("encoding", "name that with {}, or "),
    "save it as UTF-8.",
)
_SAVE_AS_UTF_8 = "If it is in another encoding, save it as UTF-8."
_logger = logging.getLogger(__name__)


def zipped(files: Mapping[str, bytes]) -> bytes:
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def read_start(path: PathName, length: int) -> bytes:
    """The first `length` bytes of a file."""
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


def decode_text(
    data: bytes, *, name: str, encoding: str | None = None, remedy: str = _SAVE_AS_UTF_8
) -> str:
    """Decode bytes in `encoding`, or else in UTF-8, UTF-16 or Windows-1252.

    `remedy` ends the error if none of those fits, and the warning if Windows-1252 was assumed.
    """
    if encoding:
        try:
            return data.decode(encoding).removeprefix("\ufeff")
        except (LookupError, ValueError) as error:
            raise FairLensError(
                f"{name} cannot be read as {encoding[:40]} ({first_line(error)}). Name another "
                "encoding, such as utf-8, mac_roman or shift_jis."
            ) from error
    if (match := _likeliest_encoding(data)) is None:
        raise FairLensError(f"{name} is not UTF-8, UTF-16 or Windows-1252 text. ", remedy)
    if note := _assumption_note(match, name, remedy):
        _logger.warning(note)
    return str(match)


def assumed_encoding(data: bytes, name: str, remedy: str = _SAVE_AS_UTF_8) -> str:
    """The warning that `decode_text` gives for these bytes, or "". A workbook gets none."""
    match = None if zipfile.is_zipfile(io.BytesIO(data)) else _likeliest_encoding(data)
    return _assumption_note(match, name, remedy) if match else ""


def _likeliest_encoding(data: bytes) -> charset_normalizer.CharsetMatch | None:
    matches = charset_normalizer.from_bytes(
        data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0, preemptive_behaviour=False
    )
    if (best := matches.best()) is None or best.encoding != "cp1252":
        return best
    # Bytes are hardly ever valid UTF-8 by chance, however unusual the text that they make.
    return next((each for each in matches if each.encoding == "utf_8"), best)


def _assumption_note(match: charset_normalizer.CharsetMatch, name: str, remedy: str) -> str:
    """A warning for Windows-1252, which text in any other single-byte encoding passes for."""
    if match.encoding != "cp1252" or str(match).isascii():
        return ""
    return Message(f"{name} was read as Windows-1252. Check its accented letters. ", remedy)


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
    """The error to raise for a failed write."""
    return FairLensError(f"Cannot write {path}: {error.strerror or error}. Choose another place.")


def require_destination(path: Path, *sources: PathName) -> None:
    """Refuse, before the work is done, a path that cannot be written or is one of its `sources`."""
    if path.expanduser().resolve() in (Path(each).expanduser().resolve() for each in sources):
        raise FairLensError(f"Writing {path} would replace the input. Choose another name.")
    require_writable(path.parent, path)
    try:
        if path.is_dir():
            raise FairLensError(f"{path} is a folder. Name a file to write.")
    except OSError as error:
        raise unwritable(path, error) from error


def require_writable(folder: Path, target: Path) -> None:
    """Try writing in `folder`, or where it would be made, and blame a failure on `target`."""
    try:
        nearest = next(each for each in (folder, *folder.absolute().parents) if each.exists())
        if not nearest.is_dir():
            raise FairLensError(f"{nearest} is a file. Name a folder to write in.")
        with staging(nearest):
            pass
    except OSError as error:
        raise unwritable(target, error) from error
