"""Simulated changes on the bundled probes, whose true mean is known."""

from functools import cache
from statistics import fmean

import numpy as np

import fairlens
from fairlens import Comparison
from fairlens.evaluation.harms import HarmMeasures, KeepMargins
from fairlens.evaluation.probing import probe_task
from fairlens.measure.intervals import Estimate, blocks_of, estimate

# The standard deviation that comes from the template, the attribute words and the single probe.
WORLDS = {
    "templates differ": (1, 0, 0.5),
    "words differ": (0, 1, 0.5),
    "both differ": (1, 1, 0.5),
    "only noise": (0, 0, 1),
}


@cache
def designs(source):
    """For each category, its probes' clusters and the estimate of each probe's change alone."""
    probes, found = fairlens.load_probes(source), []
    for category in probes.categories:
        items = probe_task("probes", probes, category, ()).of_role(keep=False).items
        clusters = [item.clusters for item in items]
        ways = blocks_of(clusters)
        alone = [estimate(row, fmean, ways) for row in np.eye(len(items)).tolist()]
        replicates = zip(*(each.replicates for each in alone), strict=True)
        found.append((clusters, [each.value for each in alone], list(map(np.stack, replicates))))
    return found


def coverage(source, world, trials):
    """The share of intervals, over all categories in turn, that hold the true change of 0."""
    rng, (*spreads, noise) = np.random.default_rng(0), WORLDS[world]
    covered = []
    for clusters, values, replicates in designs(source):
        for _ in range(trials // len(designs(source))):
            changes = rng.normal(0, noise, len(clusters))
            for labels, spread in zip(zip(*clusters, strict=True), spreads, strict=False):
                effects = {label: rng.normal(0, spread) for label in dict.fromkeys(labels)}
                changes += [effects[label] for label in labels]
            # A mean is linear, so a trial's estimate is a sum of those of the single probes.
            found = Estimate(changes @ values, tuple(changes @ each for each in replicates))
            low, high = found.interval()
            covered.append(low <= 0 <= high)
    return np.mean(covered)


def costs(keep=1.0, doubt=0.0, perplexity=0.0):
    """Make up `HarmMeasures`, with an interval of `doubt` to each side of any keep retention."""
    lost = (keep or 1) - 1
    kept = Comparison(1, keep, lost, (lost - doubt, lost + doubt), 72, "same", "nats", keep)
    text = Comparison(1, 1 + perplexity, perplexity, (perplexity,) * 2, 20, "lower", "number")
    return HarmMeasures({"text": text}, (KeepMargins("keep_probes", "", kept),) * bool(keep))
