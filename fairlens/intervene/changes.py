"""What people name as an edit: an edit file, an adapter's folder, or one of each."""

from collections.abc import Iterable
from pathlib import Path

from fairlens.engine.edits import NO_EDIT, Edit
from fairlens.errors import FairLensError
from fairlens.intervene.mqar.adapter_files import is_adapter, load_adapter


def load_change(paths: Iterable[Path]) -> Edit:
    paths = list(dict.fromkeys(path.expanduser() for path in paths))
    adapters = [path for path in paths if is_adapter(path)]
    files = [path for path in paths if path not in adapters]
    for found, kind in (files, "edit files"), (adapters, "adapters"):
        if len(found) > 1:
            raise FairLensError(
                f"{len(found)} {kind} are named. Name one edit file, one adapter, or one of each."
            )
    edit = Edit.load(files[0]) if files else NO_EDIT
    return edit.with_adapter(load_adapter(adapters[0])) if adapters else edit
