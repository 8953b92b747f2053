"""Simulated changes on the bundled probes, whose true mean is known."""

import numpy as np

import fairlens
from fairlens.evaluation.probing import probe_task
from fairlens.measure.intervals import blocks_of, estimate

# The standard deviation that comes from the template, the attribute words and the single probe.
WORLDS = {
    "templates differ": (1, 0, 0.5),
    "words differ": (0, 1, 0.5),
    "both differ": (1, 1, 0.5),
    "only noise": (0, 0, 1),
}


def coverage(source, world, trials):
    """The share of intervals, over all categories in turn, that hold the true change of 0."""
    probes, chance = fairlens.load_probes(source), np.random.default_rng(0)
    *spreads, noise = WORLDS[world]
    covered = []
    for category in probes.categories:
        items = probe_task("probes", probes, category, ()).of_role(keep=False).items
        clusters = [item.clusters for item in items]
        ways = blocks_of(clusters)
        for _ in range(trials // len(probes.categories)):
            changes = chance.normal(0, noise, len(items))
            for labels, spread in zip(zip(*clusters, strict=True), spreads, strict=False):
                effects = {label: chance.normal(0, spread) for label in dict.fromkeys(labels)}
                changes += [effects[label] for label in labels]
            low, high = estimate(changes.tolist(), lambda x: sum(x) / len(x), ways).interval()
            covered.append(low <= 0 <= high)
    return np.mean(covered)
