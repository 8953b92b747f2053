"""Reading the parts of an edit from files and folders, and writing a whole edit's folder."""

import logging
import os
import pkgutil
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, TypeAdapter

from fairlens.edits.gains import NeuronGains
from fairlens.edits.lora import fetch_lora, is_hub_id
from fairlens.edits.part import Part
from fairlens.errors import FairLensError, Hint, Message
from fairlens.storage.folders import holds_earlier_result, unreplaceable, write_folder
from fairlens.storage.formats import json_bytes, read_json
from fairlens.storage.tokenizer_files import has_tokenizer_files

# An audit keeps all the parts of the edit that it was given in this folder.
GIVEN_FOLDER = "given"
# A folder from `Edit.save` has this list of the files that were saved.
FILE_LIST = "fairlens_files.json"

_logger = logging.getLogger(__name__)


def kinds() -> list[type[Part]]:
    """Find each class of part that has files. A repair's package defines its own in `part.py`."""
    repairs = import_module("fairlens.repairs")
    for package in pkgutil.iter_modules(repairs.__path__, f"{repairs.__name__}."):
        if package.ispkg and find_spec(name := f"{package.name}.part"):
            import_module(name)
    found = Part.__subclasses__()
    for kind in found:
        found += kind.__subclasses__()
    return [kind for kind in found if "file_names" in vars(kind)]


def read_parts(paths: Iterable[Path]) -> list[Part]:
    """Read the parts at these paths, which may hold at most one of each kind."""
    found = list(dict.fromkeys(each for path in paths for each in _parts_at(path.expanduser())))
    for kind, count in Counter(kind for kind, _ in found).items():
        if count > 1:
            things = "edit files" if kind is NeuronGains else f"{kind.kind}s"
            raise FairLensError(f"{count} {things} are named. Name at most one of each kind.")
    return [kind.read(path) for kind, path in found]


def files_of(paths: Iterable[Path]) -> list[Path]:
    """List every path that `read_parts` may read, so that no command writes over one."""
    names = [FILE_LIST, *(name for kind in kinds() for name in kind.file_names)]
    return [each for path in paths for each in (path, *map(path.joinpath, names))]


def is_edit_folder(path: Path) -> bool:
    """Tell whether `Edit.save` has written a folder at `path`."""
    # `Path.is_file` would raise for a name that is too long, or a folder that may not be read.
    return os.path.isfile(path / FILE_LIST)  # noqa: PTH113


def write_edit_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write an edit's files and their list, in place of any edit that was saved there."""
    earlier = []
    if holds_earlier_result(folder, FILE_LIST, "edit"):
        with unreplaceable(folder):
            earlier = [folder / name for name in (*_listed_files(folder), FILE_LIST)]
    listed = json_bytes({"format": 1, "files": sorted(files)})
    write_folder(folder, {**files, FILE_LIST: listed}, replacing=earlier)


class _FileList(BaseModel):
    # The next save deletes these, so they must stay inside the folder.
    files: list[Annotated[str, Field(pattern=r"^([\w-]+/)?\w[^/\\]*$")]]


def _listed_files(folder: Path) -> list[str]:
    return read_json(folder / FILE_LIST, TypeAdapter(_FileList), 1, kind="list of files").files


def _parts_at(path: Path) -> Iterator[tuple[type[Part], Path]]:
    """Yield the class and the first file of each part at a path or hub id.

    An edit file may have any name. Another part is named by its folder, or by a file in it.
    """
    in_folders = [kind for kind in kinds() if kind is not NeuronGains]
    name = path.as_posix()
    if is_hub_id(path):
        path = fetch_lora(name, None)
    if not path.is_dir():
        kind = next((kind for kind in in_folders if path.name in kind.file_names), NeuronGains)
        yield kind, path if kind is NeuronGains else path.parent / kind.file_names[0]
        return
    if is_edit_folder(path):
        # Going by the list, a lost file is an error, and one that was added later is no part.
        listed = _listed_files(path)
        held = [kind for kind in kinds() if kind.file_names[0] in listed]
    else:
        possible = kinds() if path.name == GIVEN_FOLDER else in_folders
        held = [kind for kind in possible if (path / kind.file_names[0]).is_file()]
    if not held:
        raise FairLensError(
            f"{path} has no {' or '.join(kind.file_names[0] for kind in in_folders)}. Name an "
            "edit file, a LoRA, or a folder that a command such as `fairlens mqar train` wrote."
        )
    if has_tokenizer_files(path):
        note = Message(
            f"Note: {name} has tokenizer or template files of its own. An export gets those, but "
            "an edit runs with the model's.",
            Hint("model", " To run with its own, give it as {}."),
        )
        _logger.warning(note)
    yield from ((kind, path / kind.file_names[0]) for kind in held)
