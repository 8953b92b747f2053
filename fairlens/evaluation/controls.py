"""Edits that show what would have happened with other neurons, or a simpler adapter."""

import random

from fairlens.edits.edit import Edit
from fairlens.edits.identity import ModelInfo

RANDOM_SEEDS = 5


def controls_of(edit: Edit, model: ModelInfo, seed: int) -> dict[str, Edit]:
    """By name. Each swaps one part of the edit, its neurons or its adapter, and keeps the other."""
    adapters = edit.adapter.controls if edit.adapter else {}
    neurons = _other_neurons(edit, model, seed) if len(edit) else {}
    return {
        **{name: other.with_adapter(edit.adapter) for name, other in neurons.items()},
        **{name: edit.with_adapter(other) for name, other in adapters.items()},
    }


def _other_neurons(edit: Edit, model: ModelInfo, seed: int) -> dict[str, Edit]:
    """The edit's gains on random neurons, and zeroing by the control pairs' ranking."""
    controls = {
        f"random neurons, draw {draw}": _at_random(edit, model, random.Random(f"{seed} {draw}"))
        for draw in range(1, RANDOM_SEEDS + 1)
    }
    # Someone may have changed the edit's file since the ranking made it.
    if len(ranked := edit._origin.control) == len(edit) and not any(edit.gains.values()):
        controls["neurons ranked on neutral words"] = Edit.zero(ranked)
    return controls


def _at_random(edit: Edit, model: ModelInfo, chance: random.Random) -> Edit:
    by_layer: dict[int, dict[int, float]] = {}
    for (layer, neuron), gain in sorted(edit.gains.items()):
        by_layer.setdefault(layer, {})[neuron] = gain
    gains = {}
    for layer, chosen in by_layer.items():
        others = [neuron for neuron in range(model.neurons) if neuron not in chosen]
        pool = others if len(others) >= len(chosen) else range(model.neurons)
        for neuron, gain in zip(chance.sample(pool, len(chosen)), chosen.values(), strict=True):
            gains[layer, neuron] = gain
    return Edit(gains)
