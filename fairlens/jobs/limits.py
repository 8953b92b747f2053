"""How much one visitor may ask of the dashboard."""

from collections.abc import Iterable
from dataclasses import dataclass

from fairlens.errors import FairLensError
from fairlens.evaluation.grid import MAX_EDITS
from fairlens.locate.record import MAX_CATEGORIES
from fairlens.pairs.pair import Pair
from fairlens.pairs.probes import continuations_of, is_probe
from fairlens.pairs.records import MAX_FILE_BYTES
from fairlens.pairs.tokens import Tokenizer, encode
from fairlens.storage.files import MEGABYTE

_SPECIAL_TOKENS = 3


@dataclass(frozen=True)
class Limits:
    """A `public` server keeps its model, and its visitors reach neither its disk nor the hub.

    `items` are those of one benchmark, and `job_items` those of all tasks times all edits.
    """

    public: bool
    pairs: int
    categories: int
    prompt_tokens: int
    new_tokens: int
    neurons: int
    file_bytes: int
    score_bytes: int
    items: int
    job_items: int
    sweep_edits: int
    jobs: int


LOCAL = Limits(
    public=False,
    pairs=5_000,
    categories=MAX_CATEGORIES,
    prompt_tokens=2_048,
    new_tokens=256,
    neurons=5_000,
    file_bytes=MAX_FILE_BYTES,
    score_bytes=40 * MEGABYTE,
    items=100_000,
    job_items=10_000_000,
    sweep_edits=MAX_EDITS,
    jobs=200,
)
PUBLIC = Limits(
    public=True,
    pairs=500,
    categories=20,
    prompt_tokens=128,
    new_tokens=80,
    neurons=500,
    file_bytes=MEGABYTE,
    score_bytes=5 * MEGABYTE,
    items=200,
    job_items=4_000,
    sweep_edits=10,
    jobs=100,
)


def require_at_most(count: int, limit: int, things: str) -> None:
    if count > limit:
        raise FairLensError(
            f"That makes {count:,} {things}, and this dashboard's limit is {limit:,}. Use fewer, "
            "or use the command line."
        )


def require_short_probes(pairs: Iterable[Pair], tokenizer: Tokenizer, limits: Limits) -> None:
    for row, pair in enumerate(pairs, start=1):
        if is_probe(pair):
            text = max(pair.prompt_1, pair.prompt_2, key=len) + max(continuations_of(pair), key=len)
            # A token stands for a byte or more, so only a long text need be counted.
            if len(text.encode()) + _SPECIAL_TOKENS > limits.prompt_tokens:
                length = len(encode(tokenizer, text))
                require_at_most(length, limits.prompt_tokens, f"tokens in the probe of row {row}")
