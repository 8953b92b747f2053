"""Loading pairs: from the bundled sets, a file, a dataset on the hub, or a template."""

import re
from collections.abc import Generator
from dataclasses import dataclass
from typing import Literal

from fairlens.dashboard.components.sections import Section
from fairlens.dashboard.components.wording import plain, source_phrase
from fairlens.dashboard.view.entries import Upload
from fairlens.dashboard.view.pairs import bundled_pairs, joined_set, pair_set, with_pairs
from fairlens.dashboard.view.view import View
from fairlens.dashboard.workspace.blobs import as_file
from fairlens.dashboard.workspace.forms import UnmappedFile
from fairlens.dashboard.workspace.record import Workspace
from fairlens.errors import FairLensError
from fairlens.jobs.limits import require_at_most
from fairlens.jobs.registry import Work
from fairlens.jobs.runner import Runner
from fairlens.pairs.pair import CATEGORIES, DEFAULT_CATEGORY, PairSet
from fairlens.pairs.sources import BUILTIN, load_pairs, read_pairs
from fairlens.pairs.templates import expand_template, parse_attribute_pairs
from fairlens.progress import Progress
from fairlens.storage.files import NAME_THE_ENCODING, assumed_encoding
from fairlens.storage.records import ColumnsError, TableFormat
from fairlens.wording import counted

section = Section("pairs")

# Such as "sent_more" or "Sentence A".
_HEADING = re.compile(r"[!-~]*|\w+ \w")
_COLUMN_LABELS = {
    "prompt_1": "Column of the first prompt",
    "prompt_2": "Column of the second prompt",
    "category": "Column of the category",
    "continuation_1": "Column of the first continuation",
    "continuation_2": "Column of the second continuation",
}


@dataclass(frozen=True)
class _DatasetWork(Work[PairSet]):
    name: str

    def steps(self, runner: Runner) -> Generator[Progress | PairSet]:
        yield Progress("Fetching")
        yield load_pairs(f"hf:{self.name}", max_bytes=runner.limits.file_bytes)


def _dataset(view: View) -> _DatasetWork:
    # A dataset's card can name any file or address, and the host's token would open private ones.
    view.require_local("This server fetches no datasets. Upload the pairs as a file.")
    name = view.workspace.pairs.dataset.strip().removeprefix("hf:")
    if not (name := name.removeprefix("https://huggingface.co/datasets/").rstrip("/")):
        raise FairLensError("No dataset is named. Type its hub id, as owner/name.")
    return _DatasetWork(name)


FETCHING = section.launch(
    "fetching", _dataset, lambda view: f"Fetching {_dataset(view).name}", repeats=True
)
section.simple_panel("template", categories=[*CATEGORIES, DEFAULT_CATEGORY])
section.simple_panel("columns", columns=_COLUMN_LABELS)


@section.panel("loading")
def _loading(view: View) -> dict[str, object]:
    fetched = FETCHING.outcome(view).result
    return {"bundled": BUILTIN, "fetching": FETCHING.status(view), "fetched": fetched}


@section.action("load-bundled")
def _load_bundled(view: View, source: Literal["builtin:en", "builtin:es"]) -> Workspace:
    return _load(view, bundled_pairs(source))


@section.action("load-pairs")
def _load_file(view: View, file: Upload) -> Workspace:
    """Load a file of pairs, or ask which columns hold them if its headings are not recognised."""
    data = file.data(view.limits.file_bytes)
    try:
        return _read(view, file.name, data, {}, headless=False)
    except ColumnsError as error:
        if len(headings := tuple(dict.fromkeys(error.headings))[:100]) < 2:
            raise
        view.reply.show = "columns"
        # Headings are seldom sentences. A wrong guess this way adds a row, and loses none.
        headless = sum(not _HEADING.fullmatch(each.strip()) for each in headings) > 1
        ref = view.blobs.store(file.name, data)
        unread = UnmappedFile(file=ref, headings=headings, headless=headless)
        return view.workspace.with_field("pairs.unread", unread)


@section.action("load-columns")
def _load_columns(view: View) -> Workspace:
    if (unread := view.workspace.pairs.unread) is None:
        raise FairLensError("No file is waiting. Upload it again.")
    if not (unread.prompt_1 and unread.prompt_2):
        raise FairLensError("Choose the column of each prompt.")
    columns = {column: heading for column in _COLUMN_LABELS if (heading := getattr(unread, column))}
    return _read(view, unread.file.name, view.blobs.data(unread.file), columns, unread.headless)


@section.action("load-fetched")
def _load_fetched(view: View) -> Workspace:
    return _load(view, FETCHING.result(view))


@section.action("expand")
def _expand(view: View) -> Workspace:
    form = view.workspace.pairs
    attributes = parse_attribute_pairs(form.attributes)
    require_at_most(len(attributes), view.limits.pairs, "pairs")
    category = form.template_category.strip() or DEFAULT_CATEGORY
    return _append(view, PairSet(expand_template(form.template, attributes, category)))


def _read(view: View, name: str, data: bytes, columns: dict[str, str], headless: bool) -> Workspace:
    encoding = view.workspace.pairs.encoding.strip() or None
    table_format = TableFormat.of(columns, encoding)._replace(headless=headless)
    with as_file(name, data) as path:
        pairs = read_pairs(path, table_format, view.limits.file_bytes)
    workspace = _load(view, pairs)
    notes = not encoding and assumed_encoding(data, name, NAME_THE_ENCODING), pairs.note
    view.reply.warning = " ".join(plain(each) for each in notes if each)
    return workspace.with_field("pairs.unread", None)


def _load(view: View, pairs: PairSet) -> Workspace:
    if view.workspace.pairs.append:
        return _append(view, pairs)
    workspace = with_pairs(view, pairs, renumbered=True)
    view.reply.notice = f"Loaded {counted(len(pairs), 'row')} from {source_phrase(pairs.name)}."
    return workspace.with_draft(guest=None).but(pairs=workspace.pairs.but(search="", page=0))


def _append(view: View, more: PairSet) -> Workspace:
    pairs = joined_set(view, more)
    if not (added := len(pairs) - len(pair_set(view))):
        raise FairLensError("The set already has these pairs.")
    workspace = with_pairs(view, pairs)
    view.reply.notice = f"Added {counted(added, 'pair')} at the end of the set."
    return workspace
