"""How much one visitor may ask of the dashboard."""

from dataclasses import dataclass

from fairlens.errors import FairLensError
from fairlens.pairs.reading import MAX_FILE_BYTES
from fairlens.storage.files import MEGABYTE


@dataclass(frozen=True)
class Limits:
    pairs: int
    prompt_tokens: int
    new_tokens: int
    neurons: int
    file_bytes: int
    may_switch_model: bool


LOCAL = Limits(
    pairs=5_000,
    prompt_tokens=2_048,
    new_tokens=256,
    neurons=5_000,
    file_bytes=MAX_FILE_BYTES,
    may_switch_model=True,
)
PUBLIC = Limits(
    pairs=500,
    prompt_tokens=128,
    new_tokens=80,
    neurons=500,
    file_bytes=MEGABYTE,
    may_switch_model=False,
)


def require_at_most(count: int, limit: int, things: str) -> None:
    if count > limit:
        raise FairLensError(
            f"That makes {count:,} {things}, and this dashboard's limit is {limit:,}. Use fewer, "
            "or use the command line."
        )
