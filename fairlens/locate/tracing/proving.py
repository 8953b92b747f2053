"""The proof of a trace: really patching its top units, singly and then many together."""

import math
import random
from collections.abc import Generator, Sequence
from dataclasses import replace

import numpy as np

from fairlens.edits.neurons import Head, Neuron
from fairlens.engine.patching import features_of
from fairlens.locate.effects import (
    PatchingPoint,
    Proof,
    Trace,
    UnitRanking,
    VerifiedUnit,
    selective_effect,
)
from fairlens.locate.ranking import Grid, top_neurons
from fairlens.locate.record import masked
from fairlens.locate.scores import Scores
from fairlens.locate.scoring import Scoring
from fairlens.locate.tracing.estimating import TokenizedTask, estimate_steps, gap_of
from fairlens.locate.tracing.task import TracedPairs, halves, sample_of
from fairlens.measure.gaps import effect_steps, patching_steps
from fairlens.measure.intervals import blocks_of, estimate
from fairlens.pairs.pair import Pair
from fairlens.pairs.probes import clusters_of
from fairlens.progress import reporting, scaled

_VERIFIED_NEURONS, _VERIFIED_HEADS, _VERIFYING_PAIRS = 40, 8, 16
_NEURON_COUNTS, _HEAD_COUNTS = (1, 10, 40, 200, 1_000), (1, 10)

Unit = Neuron | Head
# The units to patch together, by ranking and count.
_UnitSets = dict[tuple[UnitRanking, int], Sequence[Unit]]
# Each pair with its gap unpatched and patched.
_Gaps = list[tuple[Pair, float, float]]
_GapsBySet = dict[tuple[UnitRanking, int], _Gaps]


def verifying_steps(tokenized: TokenizedTask, trace: Trace) -> Generator[float, None, Proof]:
    """Patch each top unit alone on a sample of the pairs, to check its estimated effect."""
    model, rng = tokenized.model, random.Random(tokenized.task.seed)
    sides = tokenized.sides(sample_of(tokenized.choosing.target, _VERIFYING_PAIRS, rng))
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
    tokenized: TokenizedTask, trace: Trace, proof: Proof, scores: Scores | None
) -> Generator[float, None, Proof]:
    """Add the curve to a proof, by patching growing sets of units on held-out pairs.

    `scores` spare it from computing BiasScore, if they are of the pairs that it would score.
    """
    task, is_halved = tokenized.task, not tokenized.testing.target
    folds = [(tokenized.choosing, tokenized.testing)]
    if is_halved and not (folds := halves(tokenized.choosing, task.seed)):
        return proof
    target: _GapsBySet = {}
    keep: _GapsBySet = {}
    for number, fold in enumerate(folds):
        steps = _fold_steps(tokenized, *fold, None if is_halved else trace, scores)
        results = yield from scaled(steps, number / len(folds), (number + 1) / len(folds))
        for pooled, result in zip((target, keep), results, strict=True):
            for key, gaps in result.items():
                pooled.setdefault(key, []).extend(gaps)
    pairs, before, _ = zip(*target["effect", 1], strict=True)
    # A ranking that only one half could make is left out.
    complete = {key: gaps for key, gaps in target.items() if len(gaps) == len(pairs)}
    curve = tuple(_point(*key, gaps, keep.get(key, [])) for key, gaps in complete.items())
    part = "halves" if is_halved else task.part
    return replace(proof, curve=curve, held_out=gap_of(pairs, before), part=part)


def _fold_steps(
    tokenized: TokenizedTask,
    choosing: TracedPairs,
    testing: TracedPairs,
    trace: Trace | None,
    scores: Scores | None,
) -> Generator[float, None, tuple[_GapsBySet, _GapsBySet]]:
    """The gaps of the `testing` pairs, and of their keep pairs, with each set of units patched.

    The units are ranked by `trace` or, without one, by a new estimate on the `choosing` pairs.
    """
    model = tokenized.model
    trace = trace or (yield from reporting(estimate_steps(tokenized, choosing), lambda _: 0.0))
    pairs = tokenized.scored or choosing.target
    scoring = Scoring(model, pairs, "align", controls=False, earlier=scores)
    scored = yield from reporting(scoring.steps(), lambda _: 0.0)
    sets = _unit_sets(trace, scored.bias(), tokenized.task.seed)
    # Random units are there to show that nothing moves, for which the keep margins add nothing.
    ranked = {key: units for key, units in sets.items() if key[0] not in ("random", "random heads")}
    work = len(sets) * len(testing.target)
    share = work / (work + len(ranked) * len(testing.keep))
    target = yield from scaled(_patch_steps(tokenized, testing.target, sets), 0, share)
    keep = yield from scaled(_patch_steps(tokenized, testing.keep, ranked), share, 1)
    return target, keep


def _unit_sets(trace: Trace, bias: Grid, seed: int) -> _UnitSets:
    random_scores = masked(np.random.default_rng(seed).random(bias.shape, np.float32), trace.model)
    rankings: dict[UnitRanking, Grid | None] = {
        "effect": trace.effect,
        "selective": selective_effect(trace),
        "bias": bias,
        "random": random_scores,
    }
    sets: _UnitSets = {}
    for by, values in rankings.items():
        top = [] if values is None else top_neurons(values, _NEURON_COUNTS[-1])
        sets |= {(by, count): top[:count] for count in _NEURON_COUNTS if count <= len(top)}
    heads = trace.top_heads(trace.head_effect.size)
    if counts := [count for count in _HEAD_COUNTS if count <= len(heads)]:
        sets |= {("heads", count): heads[:count] for count in counts}
        sets["random heads", counts[-1]] = random.Random(seed).sample(sorted(heads), counts[-1])
    return sets


def _patch_steps(
    tokenized: TokenizedTask, pairs: Sequence[Pair], sets: _UnitSets
) -> Generator[float, None, _GapsBySet]:
    if not pairs:
        return {}
    patches = [features_of(tokenized.model, units) for units in sets.values()]
    before, after = yield from patching_steps(tokenized.model, tokenized.sides(pairs), patches)
    return {
        key: list(zip(pairs, before.tolist(), patched, strict=True))
        for key, patched in zip(sets, after.tolist(), strict=True)
    }


def _point(by: UnitRanking, count: int, gaps: _Gaps, keep: _Gaps) -> PatchingPoint:
    signed = [(before, after) for _, before, after in gaps]
    mean = estimate(signed, _share_removed, blocks_of([clusters_of(pair) for pair, *_ in gaps]))
    absolute = [(abs(before), abs(after)) for before, after in signed]
    oriented = [(abs(before), math.copysign(1, before) * after) for _, before, after in keep]
    shares = mean.value, _share_removed(absolute), _share_removed(oriented)
    removed, size_removed, keep_removed = (each if math.isfinite(each) else None for each in shares)
    return PatchingPoint(by, count, removed, mean.interval(), size_removed, keep_removed)


def _share_removed(gaps: Sequence[tuple[float, float]]) -> float:
    whole = sum(before for before, _ in gaps)
    return 1 - sum(after for _, after in gaps) / whole if whole > 0 else math.nan
