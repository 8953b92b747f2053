"""Writing a folder of files that belong together, whole or not at all."""

import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fairlens.errors import FairLensError
from fairlens.storage.files import unwritable


def holds_earlier(folder: Path, marker: str, kind: str) -> bool:
    """Whether `folder` holds a `kind`, known by the file `marker`. Other content is refused."""
    try:
        nearest = next(each for each in (folder, *folder.absolute().parents) if each.exists())
        if not nearest.is_dir():
            raise FairLensError(f"{nearest} is a file. Name a folder to write.")
        with _staging(nearest):
            pass
        if nearest != folder or (folder / marker).is_file():
            return nearest == folder
        if any(not each.name.startswith(".") for each in folder.iterdir()):
            raise FairLensError(
                f"{folder} holds files that are not a FairLens {kind}. Name a new or empty folder."
            )
    except OSError as error:
        raise unwritable(folder, error) from error
    return False


@contextmanager
def unreplaceable(folder: Path) -> Iterator[None]:
    """Around reading the list of what FairLens wrote in `folder`, without which none may go."""
    try:
        yield
    except FairLensError as error:
        raise FairLensError(
            f"FairLens cannot read its list of the files in {folder}, so it replaces none. Name "
            "another folder, or delete that one."
        ) from error


@contextmanager
def writing_folder(folder: Path, *, replacing: Iterable[Path] = ()) -> Iterator[Path]:
    """A hidden place to fill, whose files reach `folder` only if the block ends well.

    The files in `replacing` then go. Any others in the folder stay.
    """
    try:
        # A folder that exists may be a mount point or someone's working directory.
        exists = folder.is_dir()
        folder.parent.mkdir(parents=True, exist_ok=True)
        with _staging(folder if exists else folder.parent) as staged:
            yield staged
            if exists:
                _move_in(staged, folder, set(replacing))
            else:
                staged.rename(folder)
    except OSError as error:
        raise unwritable(folder, error) from error


@contextmanager
def _staging(parent: Path) -> Iterator[Path]:
    (staged := parent / f".{uuid.uuid4().hex}.partial").mkdir()
    try:
        yield staged
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def _move_in(staged: Path, folder: Path, old: set[Path]) -> None:
    moves = {
        file: folder / file.relative_to(staged) for file in staged.rglob("*") if file.is_file()
    }
    for target in moves.values():
        if target.is_dir() or (target.exists() and target not in old):
            raise FairLensError(f"{target} is in the way, and FairLens did not write it. Move it.")
        target.parent.mkdir(exist_ok=True)
    for file, target in moves.items():
        file.replace(target)
    for stale in old - {*moves.values()}:
        with suppress(FileNotFoundError):
            stale.unlink()
