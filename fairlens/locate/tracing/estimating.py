"""Estimating every unit's effect, from one pass forward and one back over each pair."""

from collections.abc import Generator, Sequence
from contextlib import suppress
from functools import cached_property
from statistics import fmean

from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.locate.effects import Gap, Trace
from fairlens.locate.record import masked
from fairlens.locate.tracing.task import TracedPairs, TracingTask
from fairlens.measure.gaps import Sides, effect_steps, sides_of
from fairlens.measure.intervals import blocks_of, estimate
from fairlens.pairs.frames import template_of
from fairlens.pairs.pair import Pair, pair_hash
from fairlens.pairs.probes import clusters_of
from fairlens.progress import reporting


class TokenizedTask:
    """A task's pairs as the model reads them, and the `faults` of those that it cannot."""

    def __init__(self, model: Model, task: TracingTask) -> None:
        self.model, self.task = model, task
        self.faults: dict[Pair, str] = {}
        self._sides: dict[Pair, Sides] = {}
        for pair in task.pairs:
            try:
                self._sides[pair] = sides_of(model, pair)
            except FairLensError as error:
                self.faults[pair] = str(error)
        self.choosing, self.testing = map(self._usable, (task.choosing, task.testing))
        if not self.choosing.own:
            first = task.choosing.own[0]
            raise FairLensError(f"No pair of {task.category} can be traced. {self._why(first)}")

    @cached_property
    def scored(self) -> tuple[Pair, ...]:
        """Those of the task's that can be read."""
        usable = []
        for pair in self.task.scored:
            with suppress(FairLensError):
                sides_of(self.model, pair)
                usable.append(pair)
        return tuple(usable)

    def sides(self, pairs: Sequence[Pair]) -> list[Sides]:
        return [self._sides[pair] for pair in pairs]

    @property
    def notes(self) -> tuple[str, ...]:
        if not self.faults:
            return self.task.notes
        count, first = len(self.faults), next(iter(self.faults))
        unread = f"Left out: {count:,} of the pairs, which cannot be patched. {self._why(first)}"
        return *self.task.notes, unread

    def _why(self, pair: Pair) -> str:
        return f"The first begins {pair.prompt_1[:40]!r}, and {self.faults[pair]}."

    def _usable(self, part: TracedPairs) -> TracedPairs:
        return TracedPairs(
            *(tuple(filter(self._sides.get, each)) for each in (part.own, part.keep))
        )


def estimate_steps(readings: TokenizedTask, part: TracedPairs) -> Generator[float, None, Trace]:
    """It yields the share that is done."""
    model, task = readings.model, readings.task
    share = len(part.own) / (len(part.own) + len(part.keep))
    steps = effect_steps(model, readings.sides(part.own))
    own, keep = (yield from reporting(steps, lambda done: share * done)), None
    if part.keep:
        steps = effect_steps(model, readings.sides(part.keep), oriented=True)
        keep = yield from reporting(steps, lambda done: share + (1 - share) * done)
    hashes = (pair_hash(pair.prompt_1, pair.prompt_2) for pair in part.own + part.keep)
    return Trace(
        measure=task.measure,
        gap=gap_of(part.own, own.values.tolist()),
        keep=keep and gap_of(part.keep, keep.values.tolist()),
        proof=None,
        notes=readings.notes,
        pair_hashes=tuple(dict.fromkeys(hashes)),
        model=model.info,
        effect=masked(own.neurons.numpy(), model.info),
        head_effect=own.heads.numpy(),
        keep_effect=masked(keep.neurons.numpy(), model.info) if keep else None,
        head_keep_effect=keep.heads.numpy() if keep else None,
    )


def gap_of(pairs: Sequence[Pair], gaps: Sequence[float]) -> Gap:
    mean = estimate(gaps, fmean, blocks_of(list(map(clusters_of, pairs))))
    return Gap(len(pairs), len({*map(template_of, pairs)}), mean.value, mean.interval())
