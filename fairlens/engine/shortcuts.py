"""Checking, as a model loads, which of the engine's shortcuts give a plain pass's results."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from fairlens.edits.points import OUTPUT, Point
from fairlens.engine.activations import Activations
from fairlens.engine.batches import Batch, Group, tree
from fairlens.engine.model import Memory, Model
from fairlens.engine.running import prepare, run

_BRANCH = (11, 12, 21, 22, 23, 24)
_SIBLINGS = (11, 12, 13, 14, 15, 16, 17), (11, 12, 31, 32, 33, 34, 35)


def packs_correctly(model: Model) -> bool:
    """Whether a packed branch ignores its sibling, and equals a plain pass."""
    if model.kind != "causal":
        return False
    plain, packing = _output(model, [[_BRANCH]]), replace(model, packs=True)
    try:
        packed, beside_another = (_output(packing, [[each, _BRANCH]]) for each in _SIBLINGS)
    except Exception:  # Each architecture rejects a 4D mask in its own way.
        return False
    # Rounding differs between the two layouts but not between siblings, so only the first
    # comparison can be exact. It catches a leak that 16-bit rounding would hide from the second.
    # In float32 there is no need for that, and experts round by how many tokens they get.
    apart = model.network.dtype == torch.float32 or torch.equal(packed, beside_another)
    return apart and all(_are_close(each, plain, model) for each in (packed, beside_another))


def shares_stems_correctly(model: Model) -> bool:
    """Whether a tree that grows from stored keys and values equals a plain pass."""
    if not model.packs:
        return False
    stem, rest = _BRANCH[:3], _BRANCH[3:]
    batch = tree(model, [0], [[_SIBLINGS[0][3:], rest]], False, stem)
    try:
        grown = _output(replace(model, memory=Memory()), [batch])
    except Exception:  # Each architecture rejects a plain cache in its own way.
        return False
    return _are_close(grown[:, 3:], _output(model, [[_BRANCH]])[:, 3:], model)


def _are_close(found: Tensor, plain: Tensor, model: Model) -> bool:
    tolerance = 1e-4 if model.network.dtype == torch.float32 else 0.1
    return bool((found - plain).norm() <= tolerance * plain.norm())


def shares_layers_correctly(model: Model) -> bool:
    """False where layers pass more to each other than their output, or change it in place."""
    if (top := len(model.anatomy.layers) - 1) <= 0:
        return False
    sharing, kept = replace(model, shares_layers=True), prepare(model, [[_BRANCH]])
    whole = _output(sharing, kept, [Point("residual", top)])
    try:
        return torch.equal(whole, _output(sharing, kept))
    except Exception:  # Each architecture misses what the skipped layers left in its own way.
        return False


def _output(
    model: Model, work: Sequence[Group] | Sequence[Batch], keep: Sequence[Point] = ()
) -> Tensor:
    [done] = run(model, work, Activations([OUTPUT]), keep=keep)
    return done.result[0]
