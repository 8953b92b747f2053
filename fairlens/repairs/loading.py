"""What people name as an edit: an edit file, an adapter's folder, or one of each."""

from collections.abc import Iterable
from pathlib import Path

from fairlens.edits.edit import NO_EDIT, Edit
from fairlens.errors import FairLensError
from fairlens.repairs.mqar.files import CONFIG, is_adapter, load_adapter

GIVEN_FOLDER, GIVEN_EDIT = "given", "given/edit.json"


def load_change(paths: Iterable[Path]) -> Edit:
    paths = list(dict.fromkeys(part for path in paths for part in _parts(path.expanduser())))
    adapters = [path for path in paths if is_adapter(path)]
    files = [path for path in paths if path not in adapters]
    for found, kind in (files, "edit files"), (adapters, "adapters"):
        if len(found) > 1:
            raise FairLensError(
                f"{len(found)} {kind} are named. Name one edit file, one adapter, or one of each."
            )
    edit = Edit.load(files[0]) if files else NO_EDIT
    return edit.with_adapter(load_adapter(adapters[0])) if adapters else edit


def _parts(path: Path) -> list[Path]:
    """An audit keeps both parts of a given edit in one folder, which stands for both."""
    if path.name != GIVEN_FOLDER or not (file := path.parent / GIVEN_EDIT).is_file():
        return [path]
    return [file, path] if (path / CONFIG).exists() else [file]
