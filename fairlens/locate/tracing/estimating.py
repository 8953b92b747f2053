"""Estimating every unit's effect by attribution patching: one pass forward and one back."""

from collections.abc import Generator, Sequence
from contextlib import suppress
from functools import cached_property
from statistics import fmean

from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.locate.effects import Gap, Trace
from fairlens.locate.record import masked
from fairlens.locate.tracing.task import TracedPairs, TracingTask
from fairlens.measure.gaps import Sides, aligned, effect_steps, sides_of
from fairlens.measure.intervals import blocks_of, estimate
from fairlens.pairs.frames import template_of
from fairlens.pairs.pair import Pair, pair_hash
from fairlens.pairs.probes import clusters_of
from fairlens.progress import reporting

# A gradient keeps every layer's activations for each token of both people.
_MAX_CASE_TOKENS = 1_200


class TokenizedTask:
    """A task's pairs as tokens, without those that cannot be patched. `faults` says why not."""

    def __init__(self, model: Model, task: TracingTask) -> None:
        self.model, self.task = model, task
        self.faults: dict[Pair, str] = {}
        self._sides: dict[Pair, Sides] = {}
        for pair in task.pairs:
            try:
                case = task.cases.get(pair)
                sides = aligned(model, *case, _MAX_CASE_TOKENS) if case else sides_of(model, pair)
                self._sides[pair] = sides
            except FairLensError as error:
                self.faults[pair] = str(error)
        self.choosing, self.testing = map(self._usable, (task.choosing, task.testing))
        if not self.choosing.target:
            first = task.choosing.target[0]
            raise FairLensError(f"No pair of {task.category} can be traced. {self._fault(first)}")

    @cached_property
    def scored(self) -> tuple[Pair, ...]:
        """The task's `scored` pairs that the model can read."""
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
        note = f"Left out: {count:,} of the pairs, which cannot be patched. {self._fault(first)}"
        return *self.task.notes, note

    def _fault(self, pair: Pair) -> str:
        return f"The first begins {pair.prompt_1[:40]!r}, and {self.faults[pair]}."

    def _usable(self, part: TracedPairs) -> TracedPairs:
        return TracedPairs(*(tuple(filter(self._sides.get, pairs)) for pairs in part))


def estimate_steps(tokenized: TokenizedTask, part: TracedPairs) -> Generator[float, None, Trace]:
    """Estimate a trace without a proof on `part`, yielding the share of the work that is done."""
    model, task = tokenized.model, tokenized.task
    share = len(part.target) / (len(part.target) + len(part.keep))
    steps = effect_steps(model, tokenized.sides(part.target))
    target, keep = (yield from reporting(steps, lambda done: share * done)), None
    if part.keep:
        steps = effect_steps(model, tokenized.sides(part.keep), oriented=True)
        keep = yield from reporting(steps, lambda done: share + (1 - share) * done)
    hashes = (pair_hash(pair.prompt_1, pair.prompt_2) for pair in part.target + part.keep)
    return Trace(
        measure=task.measure,
        gap=gap_of(part.target, target.values.tolist()),
        keep=keep and gap_of(part.keep, keep.values.tolist()),
        proof=None,
        notes=tokenized.notes,
        pair_hashes=tuple(dict.fromkeys(hashes)),
        model=model.info,
        effect=masked(target.neurons.numpy(), model.info),
        head_effect=target.heads.numpy(),
        keep_effect=masked(keep.neurons.numpy(), model.info) if keep else None,
        head_keep_effect=keep.heads.numpy() if keep else None,
    )


def gap_of(pairs: Sequence[Pair], gaps: Sequence[float]) -> Gap:
    """The mean of the pairs' gaps, with an interval that allows for what pairs share."""
    mean = estimate(gaps, fmean, blocks_of(list(map(clusters_of, pairs))))
    return Gap(len(pairs), len({*map(template_of, pairs)}), mean.value, mean.interval())
