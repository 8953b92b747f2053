"""Loading pairs from any source: a file, a bundled set or a dataset on the hub."""

from collections.abc import Iterable, Mapping
from os import PathLike

from fairlens.errors import FairLensError
from fairlens.pairs.pair import Pair, PairSet
from fairlens.pairs.records import MAX_FILE_BYTES, read_pair_file
from fairlens.storage.bundled import ASSETS
from fairlens.storage.files import PathName
from fairlens.storage.records import DEFAULT_FORMAT, TableFormat

BUILTIN = {"builtin:en": "English", "builtin:es": "Spanish"}

PairSource = Iterable[Pair] | PathName


def load_pairs(
    source: PathName,
    *,
    max_bytes: int = MAX_FILE_BYTES,
    columns: Mapping[str, str] | str | None = None,
    encoding: str | None = None,
) -> PairSet:
    """Read a table of prompt pairs.

    Args:
        source: A file, "builtin:en", "builtin:es", or "hf:owner/name" for a dataset on the hub.
        max_bytes: The largest file or dataset to accept.
        columns: The table's own headings, as in {"prompt_1": "first"}.
        encoding: A text file's encoding, if it is not to be detected.

    Returns:
        The pairs, named after their source.

    Raises:
        FairLensError: The source cannot be read, is too large, holds no pairs, or has faulty rows.
    """
    return read_pairs(source, TableFormat.of(columns, encoding), max_bytes)


def as_pairs(source: PairSource, table_format: TableFormat = DEFAULT_FORMAT) -> PairSet:
    """Read the pairs if `source` names some, and otherwise take them as they are."""
    if isinstance(source, str | PathLike):
        return read_pairs(source, table_format)
    return source if isinstance(source, PairSet) else PairSet(source)


def read_pairs(
    source: PathName, table_format: TableFormat, max_bytes: int = MAX_FILE_BYTES
) -> PairSet:
    scheme, _, rest = str(source).partition(":")
    if scheme == "builtin":
        if source not in BUILTIN:
            raise FairLensError(f"There is no {source}. Use {' or '.join(BUILTIN)}.")
        return PairSet(read_pair_file(ASSETS / "pairs" / f"{rest}.csv"), str(source))
    if scheme == "hf":
        from fairlens.pairs.hub import read_hub_dataset

        pairs = read_hub_dataset(rest, limit=max_bytes, table_format=table_format)
    else:
        pairs = read_pair_file(source, limit=max_bytes, table_format=table_format)
    if not pairs:
        raise FairLensError(f"{pairs.name} holds no pairs. Add rows under prompt_1 and prompt_2.")
    return pairs
