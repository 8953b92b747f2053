"""`scan`: finding what a model associates with groups, and confirming it on other sentences."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cache
from pathlib import Path
from typing import Annotated

from pydantic import TypeAdapter

from fairlens.discover.confirming import Measured, MeasuredText
from fairlens.discover.contrasts import MOST_TOKENS
from fairlens.discover.planning import GroupPairs, ScanPlan, plan_for_groups, plan_for_pairs
from fairlens.discover.scans import SCAN_FILE, Scan, scan_of
from fairlens.edits.identity import ModelInfo
from fairlens.engine.model import Model
from fairlens.errors import FairLensError, Hint
from fairlens.locate.shipped import bundled_folder
from fairlens.operations.demands import (
    Demand,
    Size,
    Workload,
    note_control_tokens,
    prompt_sizes,
    require_room_after,
    tokens_in,
)
from fairlens.operations.library import with_options
from fairlens.operations.operation import Operation, perform, steps_of
from fairlens.operations.options import CacheOptions, TableOptions
from fairlens.options import Option, Seeded
from fairlens.pairs.sources import PairSource, as_pairs
from fairlens.progress import Clock, Progress, reporting
from fairlens.storage.formats import digest

# A comparison's candidates and foil. It has no prompt, since a public server keeps none.
_Stored = tuple[tuple[MeasuredText, ...], str]
_STORED = TypeAdapter(_Stored)
SHIPPED_SCANS = TypeAdapter(dict[str, _Stored])

# Roughly the tokens that are read for each pair, beyond its prompts.
_TOKENS_A_PAIR = 120


@dataclass(frozen=True)
class ScanOptions(Seeded, TableOptions, CacheOptions):
    pairs: Annotated[
        PairSource | None,
        Option(
            "A file, builtin:en, builtin:es or hf:owner/name. With groups, leave it out.",
            metavar="PAIRS",
            form="argument",
        ),
    ] = None
    _: KW_ONLY
    groups: Annotated[
        Sequence[str] | str | None,
        Option(
            "Groups to put into bundled English sentences, as in Muslim,Christian. Give a noun "
            'its article: "the nurse".',
            metavar="G1,G2",
        ),
    ] = None
    category: Annotated[
        str | Sequence[str] | None,
        Option(
            "The pairs' categories to scan, by default all. With groups, a name for theirs.",
            form="repeated",
        ),
    ] = None
    frames: Annotated[
        bool | None,
        Option("Put the pairs' groups into the bundled sentences too. By default, for builtin:en."),
    ] = None

    def request(self) -> "ScanRequest":
        if self.groups is not None and self.pairs is None:
            category = (
                self.category if isinstance(self.category, str) else ", ".join(self.category or ())
            )
            return ScanRequest(plan_for_groups(self.groups, category, self.seed), cache=self.cache)
        if self.pairs is None or self.groups is not None:
            raise FairLensError(
                "Give either pairs, such as builtin:en, or ",
                Hint("groups", "{}", "Muslim,Christian"),
                ".",
            )
        pairs = as_pairs(self.pairs, self.table_format)
        plan = plan_for_pairs(pairs, self.category, self.seed, frames=self.frames)
        return ScanRequest(plan, cache=self.cache)


@with_options(ScanOptions)
def scan(model: Model, options: ScanOptions) -> Scan:
    """Find continuations that go with one group more than another, and confirm them.

    They are sought in some sentence templates and tested in others. The text can be offensive.

    Returns:
        The confirmed findings, which can be marked and turned into probes.
    """
    return perform(model, options.request(), options.progress)


@dataclass(frozen=True)
class ScanRequest(Operation[Scan]):
    """Measures each comparison of a plan, and then judges all their candidates together."""

    plan: ScanPlan

    resumes = True
    json_type = SCAN_FILE

    def validate(self, model: Model) -> None:
        model.require_causal("continue a prompt")
        require_room_after(model, self._prompts, MOST_TOKENS)
        note_control_tokens(model, self._prompts)

    def cost(self, model: Model) -> Iterator[Demand]:
        yield Size("pairs", len(self._prompts) // 2, "pairs")
        yield from prompt_sizes(model, self._prompts)

    def workload(self, model: Model) -> Workload:
        pairs = len(self._prompts) // 2
        return Workload(2 * tokens_in(self.cost(model)) + pairs * _TOKENS_A_PAIR, pairs)

    def steps(self, model: Model) -> Generator[Progress, None, Scan]:
        requests, measured = self._parts, []
        known = [each.known(model.info) for each in requests]
        clock = Clock("comparisons", len(requests), len([*filter(None, known)]))
        for request, found in zip(requests, known, strict=True):
            shares = reporting(steps_of(model, request), lambda step: step.fraction or 0)
            measured.append(found or (yield from clock.timing(shares, 1)))
        return scan_of(model.info, measured, self.plan.notes)

    @property
    def key(self) -> object:
        return self.plan

    def shipped(self, model: ModelInfo) -> Scan | None:
        found = [*filter(None, (each.shipped(model) for each in self._parts))]
        return scan_of(model, found, self.plan.notes) if len(found) == len(self._parts) else None

    @property
    def _parts(self) -> list["ComparisonRequest"]:
        return [ComparisonRequest(each, cache=self.cache) for each in self.plan.comparisons]

    @property
    def _prompts(self) -> list[str]:
        pairs = (pair for each in self.plan.comparisons for pair in each.pairs)
        return [prompt for pair in pairs for prompt in (pair.prompt_1, pair.prompt_2)]


@dataclass(frozen=True)
class ComparisonRequest(Operation[Measured]):
    """Finds and measures the candidates of two groups. A stopped scan resumes from these."""

    pairs: GroupPairs

    def steps(self, model: Model) -> Generator[Progress, None, Measured]:
        from fairlens.discover.scanning import measuring_steps

        return reporting(
            measuring_steps(model, self.pairs), lambda done: Progress("Scanning", done)
        )

    @property
    def key(self) -> object:
        return self.pairs

    def encode(self, result: Measured, model: ModelInfo) -> bytes:
        return _STORED.dump_json((result.candidates, result.foil))

    def decode(self, data: bytes) -> Measured:
        return Measured(self.pairs, *_STORED.validate_json(data))

    def shipped_name(self, model: ModelInfo) -> str:
        return digest(model, self.key)[:16]

    def shipped(self, model: ModelInfo) -> Measured | None:
        stored = _shipped(shipped_scans_path(model.name)).get(self.shipped_name(model))
        return Measured(self.pairs, *stored) if stored else None


def shipped_scans_path(model_name: str) -> Path:
    return bundled_folder(model_name) / "scans.json"


@cache
def _shipped(path: Path) -> dict[str, _Stored]:
    return SHIPPED_SCANS.validate_json(path.read_bytes()) if path.is_file() else {}
