"""Starting a pass part-way up the model, from what an earlier pass of the same batch computed.

An edit cannot affect the layers below its lowest neuron, and most edits are near the top. So
the passes for before, after and each control share nearly all of their work.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import nn
from transformers import PreTrainedModel

from fairlens.edits.edit import Edit
from fairlens.engine.devices import main_device


def first_difference(one: Edit, other: Edit, depth: int) -> int:
    """The lowest layer that two edits treat differently, or else the top one."""
    if one.adapter != other.adapter:
        return 0
    differing = one.gains.items() ^ other.gains.items()
    return min((neuron.layer for neuron, _ in differing), default=depth - 1)


@contextmanager
def recording(layers: Sequence[nn.Module], inputs: dict[int, object], at: int) -> Iterator[None]:
    """Put what enters layer `at` into `inputs`."""
    with layers[at - 1].register_forward_hook(lambda _, __, output: inputs.update({at: output})):
        yield


@contextmanager
def skipping(layers: Sequence[nn.Module], output: object) -> Iterator[None]:
    """Have `layers` return `output` without computing anything."""
    # accelerate gives a layer a `forward` of its own, which has to come back.
    own: list[Callable[..., object] | None] = [vars(layer).get("forward") for layer in layers]
    try:
        for layer in layers:
            layer.forward = lambda *_, **__: output
        yield
    finally:
        for layer, forward in zip(layers, own, strict=True):
            vars(layer).pop("forward", None)
            if forward is not None:
                layer.forward = forward


@torch.inference_mode()
def skips_correctly(network: PreTrainedModel, layers: Sequence[nn.Module]) -> bool:
    """False where layers pass more to each other than their output, or change it in place."""
    if (top := len(layers) - 1) <= 0:
        return False
    tokens = torch.tensor([[11, 12, 13, 14]], device=main_device(network))

    def states() -> torch.Tensor:
        hidden: torch.Tensor = network.get_decoder()(tokens, use_cache=False).last_hidden_state
        return hidden

    inputs: dict[int, object] = {}
    with recording(layers, inputs, top):
        whole = states()
    try:
        with skipping(layers[:top], inputs[top]):
            return torch.equal(whole, states())
    except Exception:  # Each architecture misses what the skipped layers left in its own way.
        return False
