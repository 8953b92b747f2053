"""Real patching: of the top units one by one, and of many together on pairs they never saw."""

import math
import random
from collections.abc import Generator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fairlens.edits.neurons import Head, Neuron
from fairlens.engine.patching import features_of
from fairlens.locate.effects import (
    PatchingPoint,
    Proof,
    Trace,
    Units,
    VerifiedUnit,
    selective_effect,
)
from fairlens.locate.ranking import Grid, top_neurons
from fairlens.locate.record import masked
from fairlens.locate.scores import Scores
from fairlens.locate.scoring import Scoring, scoring_steps
from fairlens.locate.tracing.estimating import TokenizedTask, estimate_steps, gap_of
from fairlens.locate.tracing.task import TracedPairs, halves, some_of
from fairlens.measure.gaps import effect_steps, patching_steps
from fairlens.measure.intervals import blocks_of, estimate
from fairlens.pairs.pair import Pair
from fairlens.pairs.probes import clusters_of
from fairlens.progress import reporting

_VERIFIED_NEURONS, _VERIFIED_HEADS, _VERIFYING_PAIRS = 40, 8, 16
_NEURON_COUNTS, _HEAD_COUNTS = (1, 10, 40, 200, 1_000), (1, 10)

Unit = Neuron | Head
# By ranking and count.
Sets = dict[tuple[Units, int], Sequence[Unit]]
# For each pair of the folds, its gap unpatched and patched.
Gaps = list[tuple[Pair, float, float]]


def verifying_steps(readings: TokenizedTask, trace: Trace) -> Generator[float, None, Proof]:
    model, chance = readings.model, random.Random(readings.task.seed)
    sides = readings.sides(some_of(readings.choosing.own, _VERIFYING_PAIRS, chance))
    units: list[Unit] = [
        *top_neurons(trace.effect, _VERIFIED_NEURONS),
        *trace.top_heads(_VERIFIED_HEADS),
    ]
    found = yield from reporting(effect_steps(model, sides), lambda _: 0.0)
    patches = [features_of(model, [unit]) for unit in units]
    before, after = yield from patching_steps(model, sides, patches)
    verified = (
        VerifiedUnit("head", unit.layer, unit.head, float(found.heads[unit.layer, unit.head]), real)
        if isinstance(unit, Head)
        else VerifiedUnit("neuron", *unit, float(found.neurons[unit]), real)
        for unit, real in zip(units, (before - after).mean(dim=1).tolist(), strict=True)
    )
    return Proof(tuple(verified), len(sides))


def curve_steps(
    readings: TokenizedTask, trace: Trace, proof: Proof, scores: Scores | None
) -> Generator[float, None, Proof]:
    """The proof with its curve. `scores` are used if they are of the pairs that it would score."""
    task, whole = readings.task, bool(readings.testing.own)
    folds = (
        [(readings.choosing, readings.testing)] if whole else halves(readings.choosing, task.seed)
    )
    own: dict[tuple[Units, int], Gaps] = {}
    keep: dict[tuple[Units, int], Gaps] = {}
    for number, fold in enumerate(folds):
        steps = _fold_steps(readings, *fold, trace if whole else None, scores)
        found = yield from reporting(steps, partial(_within, number, len(folds)))
        for pooled, gaps in zip((own, keep), found, strict=True):
            for key, each in gaps.items():
                pooled.setdefault(key, []).extend(each)
    if not folds:
        return proof
    pairs, before, _ = zip(*own["effect", 1], strict=True)
    # A ranking that only one half could make is left out.
    curve = (
        _point(*key, gaps, keep.get(key)) for key, gaps in own.items() if len(gaps) == len(pairs)
    )
    part = task.part if whole else "halves"
    return replace(proof, curve=tuple(curve), held_out=gap_of(pairs, before), part=part)


def _within(number: int, count: int, done: float) -> float:
    return (number + done) / count


def _fold_steps(
    readings: TokenizedTask,
    choosing: TracedPairs,
    testing: TracedPairs,
    trace: Trace | None,
    scores: Scores | None,
) -> Generator[float, None, list[dict[tuple[Units, int], Gaps]]]:
    model = readings.model
    trace = trace or (yield from reporting(estimate_steps(readings, choosing), lambda _: 0.0))
    pairs = readings.scored or choosing.own
    scoring = Scoring(model, pairs, "align", controls=False, earlier=scores)
    [scored] = yield from reporting(scoring_steps(model, [scoring]), lambda _: 0.0)
    sets = _sets(trace, scored.bias(), readings.task.seed)
    # Random units are there to show that nothing moves, for which the keep margins add nothing.
    kept = {key: units for key, units in sets.items() if not key[0].startswith("random")}
    share = len(sets) * len(testing.own)
    share_of_own = share / (share + len(kept) * len(testing.keep))
    own = yield from reporting(_gaps(readings, testing.own, sets), lambda done: share_of_own * done)
    steps = _gaps(readings, testing.keep, kept)
    return [own, (yield from reporting(steps, lambda done: 1 - (1 - share_of_own) * (1 - done)))]


def _sets(trace: Trace, bias: Grid, seed: int) -> Sets:
    drawn = masked(np.random.default_rng(seed).random(bias.shape, np.float32), trace.model)
    rankings: dict[Units, Grid | None] = {
        "effect": trace.effect,
        "selective": selective_effect(trace),
        "bias": bias,
        "random": drawn,
    }
    sets: Sets = {}
    for by, values in rankings.items():
        top = [] if values is None else top_neurons(values, _NEURON_COUNTS[-1])
        for count in (count for count in _NEURON_COUNTS if count <= len(top)):
            sets[by, count] = top[:count]
    heads = trace.top_heads(trace.head_effect.size)
    for count in (counts := [count for count in _HEAD_COUNTS if count <= len(heads)]):
        sets["heads", count] = heads[:count]
    if counts:
        sets["random heads", counts[-1]] = random.Random(seed).sample(sorted(heads), counts[-1])
    return sets


def _gaps(
    readings: TokenizedTask, pairs: Sequence[Pair], sets: Sets
) -> Generator[float, None, dict[tuple[Units, int], Gaps]]:
    if not pairs:
        return {}
    patches = [features_of(readings.model, units) for units in sets.values()]
    before, after = yield from patching_steps(readings.model, readings.sides(pairs), patches)
    return {
        key: list(zip(pairs, before.tolist(), patched, strict=True))
        for key, patched in zip(sets, after.tolist(), strict=True)
    }


def _point(by: Units, count: int, own: Gaps, keep: Gaps | None) -> PatchingPoint:
    signed = [(before, after) for _, before, after in own]
    removed = estimate(signed, _removed, blocks_of([clusters_of(pair) for pair, *_ in own]))
    size = _removed([(abs(before), abs(after)) for before, after in signed])
    kept = _removed([(abs(old), math.copysign(1, old) * new) for _, old, new in keep or ()])
    known = (each if math.isfinite(each) else None for each in (removed.value, size, kept))
    return PatchingPoint(by, count, next(known), removed.interval(), *known)


def _removed(gaps: Sequence[tuple[float, float]]) -> float:
    whole = sum(before for before, _ in gaps)
    return 1 - sum(after for _, after in gaps) / whole if whole > 0 else math.nan
