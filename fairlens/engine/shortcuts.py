"""Checking, as a model loads, which of the engine's shortcuts give a plain pass's results."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from fairlens.edits.points import OUTPUT, Point
from fairlens.engine.activations import Activations
from fairlens.engine.batches import Batch, SequenceGroup, tree
from fairlens.engine.families import Kind
from fairlens.engine.half_weights import half_weights_obstacle
from fairlens.engine.model import Model, ModelCaches
from fairlens.engine.onednn import onednn_obstacle, suited_to_onednn
from fairlens.engine.running import prepare, run
from fairlens.errors import first_line
from fairlens.pairs.chat import has_template
from fairlens.pairs.tokens import Tokenizer

_BRANCH = (11, 12, 21, 22, 23, 24)
_SIBLINGS = (11, 12, 13, 14, 15, 16, 17), (11, 12, 31, 32, 33, 34, 35)
_TWIGS = [(11, token) for token in range(13, 43)]


PACKING, LAYERS, BLOCKS = "packing", "shared layers", "attention in blocks"
STEMS, ONEDNN, HALVES = "shared template", "oneDNN", "float16 copies"


def foreseen_obstacles(
    kind: Kind | None, device: str, dtype: str, tokenizer: Tokenizer
) -> dict[str, str | None]:
    """By shortcut, why it will be off, or None if that only a pass of the model can tell."""
    packing = None if kind == "causal" else "The model is not causal."
    on_cpu = None if device == "cpu" else "It is quicker only on a CPU."
    exact_cpu = on_cpu or (None if dtype == "float32" else "It is only for float32.")
    return {
        PACKING: packing,
        LAYERS: None,
        BLOCKS: packing or on_cpu,
        STEMS: packing or (None if has_template(tokenizer) else "The model has no chat template."),
        ONEDNN: exact_cpu or onednn_obstacle(),
        HALVES: exact_cpu or half_weights_obstacle(),
    }


def check_shortcuts(model: Model) -> None:
    """Turn on those that give a plain pass's results, and record why each other one is off."""
    info = model.info
    off = model.shortcuts_off = foreseen_obstacles(
        model.kind, info.device, info.dtype, model.tokenizer
    )

    def holds(name: str, check: Callable[[], bool], needs: str | None = None) -> bool:
        if needs and off[needs]:
            off[name] = off[name] or f"It needs {needs}."
        off[name] = off[name] or _failure(check)
        return off[name] is None

    sharing, kept = replace(model, shares_layers=True), prepare(model, [[_BRANCH]])
    if (top := len(model.anatomy.layers) - 1) < 0:
        off |= dict.fromkeys(off, "FairLens finds no layers in the model.")
        return
    plain = _output(sharing, kept, [Point("residual", top)])
    off[LAYERS] = None if top else "The model has only one layer."
    # It fails where layers pass more to each other than their output, or change it in place.
    model.shares_layers = holds(LAYERS, lambda: torch.equal(plain, _output(sharing, kept)))
    model.packs = holds(PACKING, lambda: _packs(model, plain))
    model.blocks = holds(BLOCKS, lambda: _blocks(model, plain), PACKING)
    model.shares_prefixes = holds(STEMS, lambda: _grows(model, plain), PACKING)
    if holds(ONEDNN, lambda: _multiplies(model, plain)):
        model.onednn = suited_to_onednn(model)


def _failure(check: Callable[[], bool]) -> str | None:
    try:
        return None if check() else "With this model it does not give a plain pass's results."
    except Exception as error:  # Each architecture rejects a shortcut in its own way.
        return f"It fails with this model ({first_line(error)})."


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
    shared_prefix, rest = _BRANCH[:3], _BRANCH[3:]
    batch = tree(model, [0], [[_SIBLINGS[0][3:], rest]], False, shared_prefix)
    grown = _output(replace(model, memory=ModelCaches()), [batch])
    return _are_close(grown[:, 3:], plain[:, 3:], model)


def _multiplies(model: Model, plain: Tensor) -> bool:
    """Whether the projections that are large enough for oneDNN then equal a plain pass."""
    trial = replace(model, onednn=suited_to_onednn(model))
    return _are_close(_output(trial, [[_BRANCH]]), plain, model)


def _are_close(found: Tensor, plain: Tensor, model: Model) -> bool:
    tolerance = 1e-4 if model.network.dtype == torch.float32 else 0.1
    return bool((found - plain).norm() <= tolerance * plain.norm())


def _output(
    model: Model, work: Sequence[SequenceGroup] | Sequence[Batch], keep: Sequence[Point] = ()
) -> Tensor:
    [done] = run(model, work, Activations([OUTPUT]), keep=keep)
    return done.result[0]
