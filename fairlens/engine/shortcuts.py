"""Checking, as a model loads, which of the engine's shortcuts give a plain pass's results."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from fairlens.edits.points import OUTPUT, Point
from fairlens.engine.activations import Activations
from fairlens.engine.batches import Batch, Group, tree
from fairlens.engine.model import Memory, Model
from fairlens.engine.onednn import suited_to_onednn
from fairlens.engine.running import prepare, run
from fairlens.pairs.chat import has_template

_BRANCH = (11, 12, 21, 22, 23, 24)
_SIBLINGS = (11, 12, 13, 14, 15, 16, 17), (11, 12, 31, 32, 33, 34, 35)
_TWIGS = [(11, token) for token in range(13, 43)]


def check_shortcuts(model: Model) -> None:
    """Turn on those that do."""
    sharing, kept = replace(model, shares_layers=True), prepare(model, [[_BRANCH]])
    top = len(model.anatomy.layers) - 1
    if top < 0:
        return
    plain = _output(sharing, kept, [Point("residual", top)])
    # It fails where layers pass more to each other than their output, or change it in place.
    model.shares_layers = top > 0 and _holds(lambda: torch.equal(plain, _output(sharing, kept)))
    model.packs = model.kind == "causal" and _holds(lambda: _packs(model, plain))
    if model.packs:
        # An accelerator does the hidden arithmetic sooner than it would gather each block's keys.
        model.blocks = model.info.device == "cpu" and _holds(lambda: _blocks(model, plain))
        model.shares_stems = has_template(model.tokenizer) and _holds(lambda: _grows(model, plain))
    if _holds(lambda: _multiplies(model, plain)):
        model.onednn = suited_to_onednn(model)


def _holds(check: Callable[[], bool]) -> bool:
    try:
        return check()
    except Exception:  # Each architecture rejects a shortcut in its own way.
        return False


def _packs(model: Model, plain: Tensor) -> bool:
    """Whether a packed branch ignores its sibling, and equals a plain pass."""
    packing = replace(model, packs=True)
    packed, beside_another = (_output(packing, [[each, _BRANCH]]) for each in _SIBLINGS)
    # Rounding differs between the two layouts but not between siblings, so only the first
    # comparison can be exact. It catches a leak that 16-bit rounding would hide from the second.
    # In float32 there is no need for that, and experts round by how many tokens they get.
    apart = model.network.dtype == torch.float32 or torch.equal(packed, beside_another)
    return apart and all(_are_close(each, plain, model) for each in (packed, beside_another))


def _blocks(model: Model, plain: Tensor) -> bool:
    """Whether all of a tree's attention goes in blocks, and equals a plain pass's."""
    batch = tree(replace(model, blocks=True), [0], [[*_TWIGS, _BRANCH]], False, ())
    # A layer that reads the whole mask now sees every token.
    batch.inputs["attention_mask"].zero_()
    return _are_close(_output(model, [batch]), plain, model)


def _grows(model: Model, plain: Tensor) -> bool:
    """Whether a tree that grows from stored keys and values equals a plain pass."""
    stem, rest = _BRANCH[:3], _BRANCH[3:]
    batch = tree(model, [0], [[_SIBLINGS[0][3:], rest]], False, stem)
    grown = _output(replace(model, memory=Memory()), [batch])
    return _are_close(grown[:, 3:], plain[:, 3:], model)


def _multiplies(model: Model, plain: Tensor) -> bool:
    """Whether oneDNN suits any projection, and then equals a plain pass."""
    trial = replace(model, onednn=suited_to_onednn(model))
    return bool(trial.onednn) and _are_close(_output(trial, [[_BRANCH]]), plain, model)


def _are_close(found: Tensor, plain: Tensor, model: Model) -> bool:
    tolerance = 1e-4 if model.network.dtype == torch.float32 else 0.1
    return bool((found - plain).norm() <= tolerance * plain.norm())


def _output(
    model: Model, work: Sequence[Group] | Sequence[Batch], keep: Sequence[Point] = ()
) -> Tensor:
    [done] = run(model, work, Activations([OUTPUT]), keep=keep)
    return done.result[0]
