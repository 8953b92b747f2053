"""Reading a corpus of ordinary text, from a file, a dataset on the hub, or WikiText."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from fairlens.errors import FairLensError, Hint, Message
from fairlens.storage.bundled import read_asset
from fairlens.storage.datasets import (
    fetching,
    find_file,
    numbered_lines,
    read_unpacked,
    require_data_folder,
)
from fairlens.storage.files import MEGABYTE, PathName
from fairlens.storage.records import cell_text, fold

BUNDLED = "builtin:en"
MAX_CORPUS_BYTES = 50 * MEGABYTE

_TEXT_COLUMNS = ("text", "page", "content", "sentence")
_STREAMED_CHARACTERS = 5_000_000
_WIKITEXT = "EleutherAI/wikitext_document_level"
_REMEDY = Message(
    "To do without the hub, name a folder that holds wikitext/ as ",
    Hint("data_dir"),
    f", or name another corpus: a text file, or {BUNDLED}.",
)


@dataclass(frozen=True)
class Corpus:
    """Documents of plain text, with a `name` to show for them."""

    name: str
    documents: tuple[str, ...] = field(repr=False)


def load_corpus(source: PathName | None, data_dir: PathName | None = None) -> Corpus:
    """Load a text or JSON Lines file, `hf:owner/name[:config]`, `builtin:en`, or else WikiText."""
    if source is None:
        return wikitext("validation", data_dir)
    scheme, _, rest = str(source).partition(":")
    if scheme == "hf":
        return _tidy_corpus(str(source), _stream_documents(*rest.split(":", 1)))
    if scheme != "builtin":
        path = Path(source).expanduser()
        return _tidy_corpus(path.name, _read_documents(path))
    if source != BUNDLED:
        raise FairLensError(f"There is no corpus {source}. Use {BUNDLED}, or a text file.")
    # The test part is left out, since it judges edits.
    neutral = json.loads(read_asset("neutral/en.json"))
    return _tidy_corpus(BUNDLED, neutral["fit"] + neutral["tune"])


def wikitext(split: str, data_dir: PathName | None) -> Corpus:
    """A split of WikiText-2, from the data folder if there is one, or else from the hub."""
    name = f"WikiText-2 {split}"
    if data_dir is None:
        import datasets

        with fetching(f"{name} ({_WIKITEXT})", _REMEDY):
            pages = datasets.load_dataset(_WIKITEXT, "wikitext-2-raw-v1", split=split)["page"]
        return _tidy_corpus(name, pages)
    require_data_folder(folder := Path(data_dir).expanduser())
    if (path := find_file(folder, f"wikitext/{split}.jsonl")) is None:
        raise FairLensError(
            f"The data folder has no wikitext/{split}.jsonl(.gz). Add that file, or do without ",
            Hint("data_dir", "{} to fetch it from the hub."),
        )
    return _tidy_corpus(name, _read_documents(path))


def _tidy_corpus(name: str, texts: Iterable[str]) -> Corpus:
    tidy = (re.sub(r"\s*[\r\n]\s*", "\n", cell_text(text, "text").strip()) for text in texts)
    # JSON can hold half of an emoji, which no tokenizer takes.
    documents = [text.encode(errors="replace").decode() for text in tidy if text]
    if not documents:
        raise FairLensError(f"{name} holds no text. Name another corpus.")
    if any(" @-@ " in text for text in documents):
        # Only WikiText writes its hyphens so. lm-eval undoes its markup before scoring it, too.
        from lm_eval.tasks.wikitext.preprocess_wikitext import wikitext_detokenizer

        documents = [wikitext_detokenizer({"page": text}) for text in documents]
    return Corpus(name, tuple(documents))


def _read_documents(path: Path) -> list[str]:
    text = read_unpacked(path, name=path.name, limit=MAX_CORPUS_BYTES)
    if "\0" in text or text.startswith("%PDF"):
        raise FairLensError(f"{path.name} is not plain text. Save its text as a .txt file.")
    if re.search(r"\.[ct]sv(\.gz)?$", path.name, re.IGNORECASE):
        raise FairLensError(f"{path.name} is a table. Save its column of text as a .txt file.")
    if not re.search(r"\.(jsonl?|ndjson)(\.gz)?$", path.name, re.IGNORECASE):
        return [text]
    texts: list[str] = []
    for number, line in numbered_lines(text):
        try:
            row = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise FairLensError(
                f"Line {number} of {path.name} is not JSON on its own. Write one object a line, "
                'such as {"text": "…"}, or use a .txt file.'
            ) from error
        rows = row if isinstance(row, list) else [row]
        texts += (_text_of(each, f"Line {number} of {path.name}") for each in rows)
    return texts


def _stream_documents(name: str, config: str | None = None) -> Iterator[str]:
    """The start of a hub dataset's training split, since a dataset can be of any size."""
    import datasets

    with fetching(f"The dataset {name}", "Check its name, or use a text file."):
        splits = datasets.load_dataset(name, config, streaming=True)
        remaining = _STREAMED_CHARACTERS
        for row in splits["train" if "train" in splits else next(iter(splits))]:
            yield (text := _text_of(row, f"The dataset {name}"))[:remaining]
            if (remaining := remaining - len(text) - 1) <= 0:
                return


def _text_of(row: object, where: str) -> str:
    cells = {fold(key): value for key, value in row.items()} if isinstance(row, Mapping) else {}
    for column in _TEXT_COLUMNS:
        if column in cells and isinstance(value := cells[column], str | None):
            return value or ""
    raise FairLensError(f"{where} has no text under {', '.join(_TEXT_COLUMNS)}. Rename its column.")
