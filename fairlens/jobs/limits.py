"""How much one visitor may ask of the dashboard."""

from collections.abc import Iterable
from dataclasses import dataclass

from fairlens.errors import FairLensError
from fairlens.evaluation.grid import MAX_EDITS
from fairlens.locate.record import MAX_CATEGORIES
from fairlens.operations.demands import Demand, Size
from fairlens.pairs.cases import MAX_DECISIONS
from fairlens.pairs.records import MAX_FILE_BYTES
from fairlens.storage.files import MEGABYTE


@dataclass(frozen=True)
class Limits:
    """The most of each thing that one request may ask for. The defaults are a public server's.

    A `public` server keeps its model, and its visitors can name no path or hub id. `items` counts
    those of one benchmark, and `job_items` those of all tasks times all edits. `jobs` is the length
    of the queue.
    """

    public: bool = True
    pairs: int = 500
    categories: int = 20
    prompt_tokens: int = 128
    system_tokens: int = 256
    new_tokens: int = 80
    neurons: int = 500
    file_bytes: int = MEGABYTE
    score_bytes: int = 5 * MEGABYTE
    items: int = 200
    job_items: int = 4_000
    sweep_edits: int = 10
    jobs: int = 300
    decisions: int = 4_800
    written_tokens: int = 25_000
    case_tokens: int = 256
    case_characters: int = 4_000
    corpus_characters: int = 100_000

    def admit(self, demands: Iterable[Demand]) -> None:
        """Raise for the first of a request's demands that is too large, or not allowed here."""
        for demand in demands:
            if isinstance(demand, Size):
                require_at_most(demand.amount, getattr(self, demand.limit), demand.things)
            elif self.public or demand.to != "host":
                raise FairLensError(demand.refusal)


PUBLIC = Limits()
LOCAL = Limits(
    public=False,
    pairs=5_000,
    categories=MAX_CATEGORIES,
    prompt_tokens=2_048,
    system_tokens=8_000,
    new_tokens=256,
    neurons=5_000,
    file_bytes=MAX_FILE_BYTES,
    score_bytes=40 * MEGABYTE,
    items=100_000,
    job_items=10_000_000,
    sweep_edits=MAX_EDITS,
    jobs=600,
    decisions=2 * MAX_DECISIONS,
    written_tokens=10**9,
    case_tokens=32_000,
    case_characters=10**7,
    corpus_characters=10**7,
)


def require_room_in_queue(jobs: int, limit: int) -> None:
    if jobs >= limit:
        raise FairLensError(
            f"This server's queue is at its limit of {limit} jobs. Try again in a minute."
        )


def require_at_most(count: int, limit: int, things: str) -> None:
    if count > limit:
        raise FairLensError(
            f"That makes {count:,} {things}, and this dashboard's limit is {limit:,}. Use fewer, "
            "or use the command line."
        )
