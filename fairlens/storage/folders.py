"""Writing a folder of files that belong together, whole or not at all."""

import ctypes
import filecmp
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from fairlens.errors import FairLensError
from fairlens.storage.files import require_writable, unwritable
from fairlens.storage.staging import INCOMING, OUTGOING, files_in, flush, move_files, staging

# Constants of Linux's renameat2.
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def holds_earlier_result(folder: Path, marker: str, kind: str) -> bool:
    """Whether `folder` holds an earlier `kind` of result, which the file `marker` shows.

    A folder that cannot be written, or that holds anything else, is refused.
    """
    require_writable(folder, folder)
    try:
        if not folder.exists() or (folder / marker).is_file():
            return folder.exists()
        if any(not each.name.startswith(".") for each in folder.iterdir()):
            raise FairLensError(
                f"{folder} holds files that are not a FairLens {kind}. Name a new or empty folder."
            )
    except OSError as error:
        raise unwritable(folder, error) from error
    return False


@contextmanager
def unreplaceable(folder: Path) -> Iterator[None]:
    """Wrap the reading of FairLens's list of its files in `folder`, to explain a failure.

    Without that list, no file there may be replaced.
    """
    try:
        yield
    except FairLensError as error:
        raise FairLensError(
            f"FairLens cannot read its list of the files in {folder}, so it replaces none. Name "
            "another folder, or delete that one."
        ) from error


@contextmanager
def writing_folder(folder: Path, *, replacing: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield a hidden folder to fill, whose files reach `folder` only if the block succeeds.

    The files in `replacing` are then removed. Any others in the folder stay.
    """
    try:
        exists = folder.is_dir()
        folder.parent.mkdir(parents=True, exist_ok=True)
        with staging(folder if exists else folder.parent) as hidden:
            (new := hidden / "new").mkdir()
            yield new
            old = sorted({path.relative_to(folder) for path in replacing if path.is_file()})
            for name in files_in(new):
                flush(new / name)
            if not exists and _renamed(new, folder):
                return
            conflicts = [path for name in files_in(new) for path in _in_the_way(folder, name, old)]
            if not exists or (conflicts and not old and all(map(Path.is_file, conflicts))):
                _require_same(new, folder)
            elif conflicts:
                raise FairLensError(
                    f"{conflicts[0]} is in the way, and FairLens did not write it. Move it."
                )
            elif not _swapped(new, folder.resolve(), old):
                # All the old files leave before any new one comes, so the two never mix.
                move_files(old, folder, hidden / OUTGOING)
                incoming = new.rename(hidden / INCOMING)
                move_files(files_in(incoming), incoming, folder)
    except OSError as error:
        raise unwritable(folder, error) from error


def write_folder(folder: Path, files: Mapping[str, bytes], *, replacing: Iterable[Path]) -> None:
    """Write `files`, given by relative name, as `writing_folder` does."""
    with writing_folder(folder, replacing=replacing) as new:
        for name, data in files.items():
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            (new / name).write_bytes(data)


def _renamed(new: Path, folder: Path) -> bool:
    """Rename `new` to `folder`. Return False if that has been made and filled in the meantime."""
    try:
        new.rename(folder)
    except OSError:
        if not folder.is_dir():
            raise
        return False
    return True


def _in_the_way(folder: Path, name: Path, old: list[Path]) -> Iterator[Path]:
    """The paths, apart from the `old` files, that would stop `name` from being written."""
    for each in name, *name.parents:
        path = folder / each
        if (path.exists() if each == name else path.is_file()) and each not in old:
            yield path


def _require_same(new: Path, folder: Path) -> None:
    """Accept a folder that was filled during the work only if it has the very same files.

    That happens when one command is run twice at once.
    """
    _, different, missing = filecmp.cmpfiles(new, folder, files_in(new), shallow=False)
    if different or missing:
        raise FairLensError(
            f"Another run or program wrote {folder} while this one was working, and its files were "
            "kept. Use those, or run this again with another folder."
        )


def _swapped(new: Path, folder: Path, old: list[Path]) -> bool:
    """Exchange the two folders in one step, which even a kill cannot split. Return if it did.

    Only Linux can, and not for a mount point. A folder has to stay where it is if it holds anything
    but the old files, has another owner, or is the working directory.
    """
    ours = {*old, *(parent for name in old for parent in name.parents)}

    def is_ours(path: Path) -> bool:
        name = path.relative_to(folder)
        return name.parts[0].startswith(new.parent.stem) or (name in ours and not path.is_symlink())

    with suppress(OSError, AttributeError):
        owners = {(status.st_uid, status.st_gid) for status in (folder.stat(), new.stat())}
        if sys.platform != "linux" or not old or len(owners) > 1:
            return False
        if Path.cwd().is_relative_to(folder) or not all(map(is_ours, folder.rglob("*"))):
            return False
        exchange = ctypes.CDLL(None).renameat2
        with staging(folder.parent) as beside:
            shutil.copystat(folder, new)
            moved = new.rename(beside / "new")
            if exchange(_AT_FDCWD, bytes(moved), _AT_FDCWD, bytes(folder), _RENAME_EXCHANGE) == 0:
                return True
            moved.rename(new)
    return False
