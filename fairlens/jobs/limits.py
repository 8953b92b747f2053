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
    """A `public` server keeps its model, and its visitors can name no path or hub id.

    `items` are those of one benchmark, and `job_items` those of all tasks times all edits.
    """

    public: bool
    pairs: int
    categories: int
    prompt_tokens: int
    system_tokens: int
    new_tokens: int
    neurons: int
    file_bytes: int
    score_bytes: int
    items: int
    job_items: int
    sweep_edits: int
    jobs: int
    decisions: int
    case_tokens: int

    def admit(self, demands: Iterable[Demand]) -> None:
        for demand in demands:
            if isinstance(demand, Size):
                require_at_most(demand.amount, getattr(self, demand.limit), demand.things)
            elif self.public or demand.to != "host":
                raise FairLensError(demand.refusal)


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
    case_tokens=8_000,
)
PUBLIC = Limits(
    public=True,
    pairs=500,
    categories=20,
    prompt_tokens=128,
    system_tokens=256,
    new_tokens=80,
    neurons=500,
    file_bytes=MEGABYTE,
    score_bytes=5 * MEGABYTE,
    items=200,
    job_items=4_000,
    sweep_edits=10,
    jobs=300,
    decisions=1_600,
    case_tokens=256,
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
