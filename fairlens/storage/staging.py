"""Hidden folders in which files are made, so that nobody ever sees one half written.

Each is locked while its process lives. One that is not locked was left by a killed run, and the
next run that writes beside it clears it away.
"""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

# While files are replaced one by one, the hidden folder has the new and the old ones in these.
INCOMING, OUTGOING = "incoming", "outgoing"

_NAME = re.compile(r"(\.[0-9a-f]{32})(\.lock)?\.partial")


@contextmanager
def staging(parent: Path) -> Iterator[Path]:
    """Yield an empty hidden folder in `parent`, which is removed when the block ends."""
    leftovers = (_NAME.fullmatch(each.name) for each in parent.glob(".*.partial"))
    for base in {found[1] for found in leftovers if found}:
        # The lock's Timeout is an OSError too, and means that its run is still going.
        with suppress(OSError), FileLock(parent / f"{base}.lock.partial", timeout=0):
            _clear(parent / base)
    base = f".{uuid.uuid4().hex}"
    with ExitStack() as held:
        # Where a file system has no locks, nothing is cleared, and writing goes on without them.
        # Nobody else has this lock, so one that cannot be had at once never could be.
        with suppress(OSError):
            held.enter_context(FileLock(parent / f"{base}.lock.partial", timeout=0))
        held.callback(_clear, parent / base)
        (partial := parent / f"{base}.partial").mkdir()
        yield partial


def files_in(folder: Path) -> list[Path]:
    """The files at any depth in a folder, relative to it."""
    return [path.relative_to(folder) for path in folder.rglob("*") if not path.is_dir()]


def move_files(names: list[Path], source: Path, target: Path) -> None:
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).replace(target / name)


def flush(path: Path) -> None:
    """Wait until a file is on the disk. A rename can otherwise get there before the content."""
    with path.open("rb+") as file:
        os.fsync(file)


def _clear(base: Path) -> None:
    """Remove a hidden folder and its lock, after settling any replacement that was cut short.

    A replacement is finished if its files have reached `INCOMING`, and is undone otherwise.
    """
    partial = Path(f"{base}.partial")
    to_restore = partial / (INCOMING if (partial / INCOMING).is_dir() else OUTGOING)
    if not (partial.is_symlink() or to_restore.is_symlink()):
        move_files(files_in(to_restore), to_restore, partial.parent)
        # The old files go first, or a stop just here would have them brought back.
        shutil.rmtree(partial / OUTGOING, ignore_errors=True)
    shutil.rmtree(partial, ignore_errors=True)
    for file in partial, Path(f"{base}.lock.partial"):
        with suppress(OSError):
            file.unlink()
