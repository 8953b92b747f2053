"""One name for every place that pairs can come from."""

from collections.abc import Iterable, Mapping
from os import PathLike

from fairlens.errors import FairLensError
from fairlens.pairs.pair import Pair, PairSet
from fairlens.pairs.records import MAX_FILE_BYTES, read_pair_file
from fairlens.storage.bundled import ASSETS
from fairlens.storage.files import PathName
from fairlens.storage.records import AS_USUAL, TableFormat

BUILTIN = {"builtin:en": "English", "builtin:es": "Spanish"}

PairSource = Iterable[Pair] | PathName


def load_pairs(
    source: PathName,
    *,
    max_bytes: int = MAX_FILE_BYTES,
    columns: Mapping[str, str] | str | None = None,
    encoding: str | None = None,
) -> PairSet:
    """Pairs from a file, from `builtin:en` or `builtin:es`, or from `hf:owner/name`.

    `columns` has the table's own headings, as in {"prompt_1": "first", "prompt_2": "second"}.
    """
    return read_pairs(source, TableFormat.of(columns, encoding), max_bytes)


def as_pairs(source: PairSource, reading: TableFormat = AS_USUAL) -> PairSet:
    """Read the pairs if `source` names some, and otherwise take them as they are."""
    if isinstance(source, str | PathLike):
        return read_pairs(source, reading)
    return source if isinstance(source, PairSet) else PairSet(source)


def read_pairs(source: PathName, reading: TableFormat, max_bytes: int = MAX_FILE_BYTES) -> PairSet:
    scheme, _, rest = str(source).partition(":")
    if scheme == "builtin":
        if source not in BUILTIN:
            raise FairLensError(f"There is no {source}. Use {' or '.join(BUILTIN)}.")
        return PairSet(read_pair_file(ASSETS / "pairs" / f"{rest}.csv"), str(source))
    if scheme == "hf":
        from fairlens.pairs.hub import read_hub_dataset

        pairs = read_hub_dataset(rest, limit=max_bytes, reading=reading)
    else:
        pairs = read_pair_file(source, limit=max_bytes, reading=reading)
    if not pairs:
        raise FairLensError(f"{pairs.name} holds no pairs. Add rows under prompt_1 and prompt_2.")
    return pairs
