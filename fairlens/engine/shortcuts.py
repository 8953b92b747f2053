"""Checking, as a model loads, which of the engine's shortcuts give a plain pass's results.

A shortcut is a quicker way to the same numbers, such as packing sequences into a tree. Each is
tried on a few tokens, and stays off if its output differs or the model refuses it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from traceback import walk_tb

import torch
from torch import Tensor, nn

from fairlens.edits.edit import NO_EDIT
from fairlens.edits.points import OUTPUT, Point
from fairlens.engine.activations import Activations
from fairlens.engine.anatomy import linear_modules
from fairlens.engine.batches import tree_batch
from fairlens.engine.families import Kind
from fairlens.engine.half_weights import HalfWeight
from fairlens.engine.hooks import add_hooks
from fairlens.engine.memory import is_out_of_memory
from fairlens.engine.model import (
    COMPILED,
    HALF_WEIGHTS,
    ONLY_ON_CPU,
    PACKING,
    RUNNING_BATCH,
    SHARED_LAYERS,
    SHARED_TEMPLATE,
    SPARSE,
    Forwards,
    Model,
    ModelCaches,
)
from fairlens.engine.products import Product
from fairlens.engine.running import Inputs, prepare, run
from fairlens.engine.split_attention import SplitCache
from fairlens.errors import FairLensError, first_line
from fairlens.pairs.chat import has_template
from fairlens.pairs.tokens import Tokenizer
from fairlens.progress import finish

# A smaller product gains less than it costs to set up.
_LEAST_WEIGHTS = 2**16
_TOO_SMALL = "The model has no projection that is large enough to gain."
_NOT_IN_16_BITS = "It needs safetensors in 16 bits, plain projections and no LoRA merged in."

# Every check compares its output for this sequence with a plain pass's.
_SEQUENCE = (11, 12, 21, 22, 23, 24)
_SIBLINGS = (11, 12, 13, 14, 15, 16, 17), (11, 12, 31, 32, 33, 34, 35)
# With these, a tree is wide enough to be attended to sparsely.
_SHORT_SIBLINGS = [(11, token) for token in range(13, 43)]

# No architecture has an error of its own for a 4-D mask, unusual positions or a skipped layer: it
# trips over a shape, a key, an argument or an assertion. BLOOM raises ValueError for the mask and
# OpenAI GPT RuntimeError, and Gemma 4 raises KeyError without the keys of a skipped layer.
_REFUSALS = (AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)


def foreseen_obstacles(
    kind: Kind | None, device: str, dtype: str, tokenizer: Tokenizer, has_halves: bool
) -> dict[str, str | None]:
    """For each shortcut, why it will be off, or None if only running the model can tell."""
    not_causal = None if kind == "causal" else "The model is not causal."
    no_template = None if has_template(tokenizer) else "The model has no chat template."
    not_cpu = None if device == "cpu" else ONLY_ON_CPU
    not_float32 = None if dtype == "float32" else "It is only for float32."
    not_halves = None if has_halves else _NOT_IN_16_BITS
    return {
        PACKING: not_causal,
        SHARED_LAYERS: None,
        SPARSE: not_causal or not_cpu or not_float32,
        SHARED_TEMPLATE: not_causal or no_template,
        RUNNING_BATCH: not_causal,
        HALF_WEIGHTS: not_cpu or not_float32 or not_halves,
        COMPILED: not_cpu or not_float32,
    }


def check_shortcuts(model: Model) -> None:
    """Turn on the shortcuts that give a plain pass's results, and record why each other is off."""
    info, has_halves = model.info, HalfWeight in map(type, model.network.parameters())
    off = foreseen_obstacles(model.kind, info.device, info.dtype, model.tokenizer, has_halves)
    model.shortcuts_off = off

    def passes(name: str, check: Callable[[], bool], *needs: str) -> bool:
        if lacking := [need for need in needs if off[need]]:
            off[name] = off[name] or f"It needs {lacking[0]}."
        off[name] = off[name] or _failure(check)
        return off[name] is None

    if (top := len(model.anatomy.layers) - 1) < 0:
        off |= dict.fromkeys(off, "FairLens finds no layers in the model.")
        return
    projections = [each for each in linear_modules(model.network) if _is_large(each)]
    off[COMPILED] = off[COMPILED] or (None if projections else _TOO_SMALL)
    model.forwards = {each: Product(each.weight, each.bias) for each in projections}
    if passes(COMPILED, lambda: _compiled_agrees(model)):
        model.forwards, model.is_compiled = _compiled(model), True
    sharing, batches = replace(model, shares_layers=True), prepare(model, [[_SEQUENCE]])
    plain = _output(sharing, batches, keep=[Point("residual", top)])
    off[SHARED_LAYERS] = None if top else "The model has only one layer."
    # It fails where layers pass more to each other than their output, or change it in place.
    model.shares_layers = passes(SHARED_LAYERS, lambda: plain.equal(_output(sharing, batches)))
    model.packs = passes(PACKING, lambda: _packing_agrees(model, plain))
    model.attends_sparsely = passes(SPARSE, lambda: _sparse_agrees(model, plain), PACKING, COMPILED)
    model.shares_prefixes = passes(SHARED_TEMPLATE, lambda: _prefix_agrees(model, plain), PACKING)
    model.joins_batches = passes(RUNNING_BATCH, lambda: _joining_agrees(model, plain), PACKING)


def _is_large(module: nn.Linear) -> bool:
    weight = module.weight
    return weight.is_cpu and weight.dtype == torch.float32 and weight.numel() >= _LEAST_WEIGHTS


def _compiled(model: Model) -> Forwards:
    # Numba takes half a second to start, which other models are spared.
    from fairlens.engine.compiled import compiled_norms, compiled_product

    compiled = {module: compiled_product(module) for module in model.forwards}
    return {**compiled, **compiled_norms(model.network)}


def _compiled_agrees(model: Model) -> bool:
    trial = replace(model, forwards=_compiled(model))
    return _are_close(_output(trial, [[_SEQUENCE]]), _output(model, [[_SEQUENCE]]), model)


def _failure(check: Callable[[], bool]) -> str | None:
    """Why a check fails, or None. Running out of memory and FairLens's own bugs are raised."""
    try:
        return None if check() else "With this model it does not give a plain pass's results."
    except FairLensError as error:
        return f"It fails with this model ({first_line(error)})."
    except _REFUSALS as error:
        if is_out_of_memory(error) or _arose_in_fairlens(error):
            raise
        return f"It fails with this model ({type(error).__name__}: {first_line(error)})."


def _arose_in_fairlens(error: BaseException) -> bool:
    """Whether FairLens's own code failed, and not a module or a `torch.ops` kernel that it called.

    A bug raises the same classes as a refusal does, so only the traceback tells them apart. The
    innermost of the three decides, since FairLens's hooks run inside the model's modules.
    """
    for frame, _ in reversed(list(walk_tb(error.__traceback__))):
        module = frame.f_globals.get("__name__", "")
        if frame.f_code is nn.Module.__call__.__code__ or module == type(torch.ops).__module__:
            return False
        if module.startswith("fairlens."):
            break
    return True


def _packing_agrees(model: Model, plain: Tensor) -> bool:
    """Whether a packed sequence ignores its sibling, and equals a plain pass."""
    packing = replace(model, packs=True)
    packed, beside_another = (_output(packing, [[each, _SEQUENCE]]) for each in _SIBLINGS)
    # Rounding differs between the two layouts but not between siblings, so only the first
    # comparison can be exact. It catches a leak that 16-bit rounding would hide from the second.
    # In float32 there is no need for that, and experts round by how many tokens they get.
    no_leak = model.network.dtype == torch.float32 or torch.equal(packed, beside_another)
    return no_leak and all(_are_close(each, plain, model) for each in (packed, beside_another))


def _sparse_agrees(model: Model, plain: Tensor) -> bool:
    """Whether all of a tree's attention is sparse, and equals a plain pass's."""
    batch = tree_batch(replace(model, attends_sparsely=True), [0], [[*_SHORT_SIBLINGS, _SEQUENCE]])
    # A layer that reads the whole mask then sees every token, and so fails the check.
    batch.inputs["attention_mask"].zero_()
    return _are_close(_output(model, [batch]), plain, model)


def _prefix_agrees(model: Model, plain: Tensor) -> bool:
    """Whether a tree that attends to a prefix's stored keys and values equals a plain pass."""
    batch = tree_batch(model, [0], [[_SIBLINGS[0][3:], _SEQUENCE[3:]]], _SEQUENCE[:3])
    found = _output(replace(model, memory=ModelCaches()), [batch])
    return _are_close(found[:, 3:], plain[:, 3:], model)


def _joining_agrees(model: Model, plain: Tensor) -> bool:
    """Whether a step of decoding, in a batch that rows can join, equals a plain pass."""
    if model.network.config._attn_implementation != "sdpa":
        raise FairLensError("its attention is not the standard one")
    cache, states = SplitCache(replace(model, memory=ModelCaches())), list[Tensor]()
    prompts = [_SEQUENCE, _SIBLINGS[0]]

    def keep(point: Point, _: Tensor, values: Tensor) -> Tensor:
        states.append(values.float().cpu())
        return values

    with model.held():
        finish(cache.adding(prompts, [NO_EDIT] * 2))
        with add_hooks(model.anatomy, [{}], [OUTPUT], keep):
            cache.next_logits(prompts)
    return _are_close(states[0][0, -1], plain[0, -1], model)


def _are_close(found: Tensor, plain: Tensor, model: Model) -> bool:
    tolerance = 1e-4 if model.network.dtype == torch.float32 else 0.1
    return bool((found - plain).norm() <= tolerance * plain.norm())


def _output(model: Model, inputs: Inputs, keep: Sequence[Point] = ()) -> Tensor:
    [done] = run(model, inputs, Activations([OUTPUT]), keep=keep)
    return done.result[0]
