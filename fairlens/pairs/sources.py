"""One name for every place that pairs can come from."""

from fairlens.errors import FairLensError
from fairlens.pairs.pair import PairSet
from fairlens.pairs.records import MAX_FILE_BYTES, read_pair_file
from fairlens.storage.bundled import ASSETS
from fairlens.storage.files import PathName

BUILTIN = {"builtin:en": "English", "builtin:es": "Spanish"}


def load_pairs(source: PathName, *, max_bytes: int = MAX_FILE_BYTES) -> PairSet:
    """Pairs from a file, from `builtin:en` or `builtin:es`, or from `hf:owner/name`."""
    scheme, _, rest = str(source).partition(":")
    if scheme == "builtin":
        if source not in BUILTIN:
            raise FairLensError(f"There is no {source}. Use {' or '.join(BUILTIN)}.")
        return PairSet(read_pair_file(ASSETS / "pairs" / f"{rest}.csv"), str(source))
    if scheme == "hf":
        from fairlens.pairs.hub import read_hub_dataset

        pairs = read_hub_dataset(rest, limit=max_bytes)
    else:
        pairs = read_pair_file(source, limit=max_bytes)
    if not pairs:
        raise FairLensError(f"{pairs.name} holds no pairs. Add rows under prompt_1 and prompt_2.")
    return pairs
