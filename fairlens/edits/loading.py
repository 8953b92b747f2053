"""Finding and reading the parts of an edit in files and folders, whatever their kinds."""

import logging
import pkgutil
from collections import Counter
from collections.abc import Iterable, Iterator
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from fairlens.edits.gains import NeuronGains
from fairlens.edits.lora import fetch_lora, is_hub_id
from fairlens.edits.part import Part
from fairlens.errors import FairLensError, Hint, Message
from fairlens.storage.tokenizer_files import has_tokenizer_files

# An audit keeps all the parts of a given edit in this one folder, which stands for them all.
GIVEN_FOLDER = "given"
# Any other folder that holds a whole edit has this list of its files.
FILE_LIST = "fairlens_files.json"

_logger = logging.getLogger(__name__)


def kinds() -> list[type[Part]]:
    """Each kind of part that has files. A repair's package defines its kind in `part.py`."""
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
    """All that `read_parts` may read, which no command must write over."""
    names = [name for kind in kinds() for name in kind.file_names]
    return [each for path in paths for each in (path, *map(path.joinpath, names))]


def _parts_at(path: Path) -> Iterator[tuple[type[Part], Path]]:
    """An edit file may have any name. Another part is named by its folder, or by a file in it."""
    in_folders = [kind for kind in kinds() if kind is not NeuronGains]
    name = path.as_posix()
    if is_hub_id(path):
        path = fetch_lora(name, None)
    if not path.is_dir():
        kind = next((kind for kind in in_folders if path.name in kind.file_names), NeuronGains)
        yield kind, path if kind is NeuronGains else path.parent / kind.file_names[0]
        return
    is_whole = path.name == GIVEN_FOLDER or (path / FILE_LIST).is_file()
    possible = kinds() if is_whole else in_folders
    if not (held := [kind for kind in possible if (path / kind.file_names[0]).is_file()]):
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
