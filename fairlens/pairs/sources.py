"""One name for every place that pairs can come from."""

from collections.abc import Mapping

from fairlens.errors import FairLensError
from fairlens.pairs.pair import PairSet
from fairlens.pairs.records import MAX_FILE_BYTES, read_pair_file
from fairlens.storage.bundled import ASSETS
from fairlens.storage.files import PathName
from fairlens.storage.records import Reading

BUILTIN = {"builtin:en": "English", "builtin:es": "Spanish"}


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
    return read_pairs(source, Reading.of(columns, encoding), max_bytes)


def read_pairs(source: PathName, reading: Reading, max_bytes: int = MAX_FILE_BYTES) -> PairSet:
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
