"""Finding where self-attention reads the residual stream, and changing what it reads there."""

import inspect
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from fairlens.edits.part import Intervention
from fairlens.errors import FairLensError

# The names of the query, key and value projections, or of one that fuses them.
_LAYOUTS = (
    ("q_proj", "k_proj", "v_proj"),
    ("query", "key", "value"),
    ("q", "k", "v"),
    ("q_lin", "k_lin", "v_lin"),
    ("qkv_proj",),
    ("query_key_value",),
    ("c_attn",),
)
_CROSS_ATTENTION = ("cross", "encdec", "encoder_attn")

# It takes a site's number and its inputs, of shape [row, position, width].
Rewrite = Callable[[int, Tensor], Tensor]


@dataclass(frozen=True, eq=False)
class Site:
    """One self-attention, in one of the `layers` of a `stack`. T5 has two stacks."""

    projections: tuple[nn.Module, ...]
    stack: nn.Module
    layers: Sequence[nn.Module]


def find_sites(network: PreTrainedModel) -> tuple[Site, ...]:
    """In the order in which they run."""
    both = network.config.is_encoder_decoder
    sites = []
    for stack in (
        [network.get_encoder(), network.get_decoder()] if both else [network.get_decoder()]
    ):
        lists = [part for part in stack.modules() if isinstance(part, nn.ModuleList)]
        layers = next((list(each) for each in lists if any(_attentions(each))), [])
        sites += [Site(found, stack, layers) for layer in layers for found in _attentions(layer)]
    if not sites:
        raise FairLensError(
            f"FairLens finds no query, key and value projections in a {network.config.model_type} "
            "model. Use one like Llama, GPT-Neo, Mixtral, BERT or T5."
        )
    return tuple(sites)


def require_fit(
    intervention: Intervention, network: PreTrainedModel, sites: Sequence[Site]
) -> None:
    stamp = intervention._stamp
    found = len(sites), network.config.get_text_config().hidden_size
    if found != (stamp.sites, stamp.width):
        raise FairLensError(
            f"The adapter was made for {stamp.model}, with {stamp.sites} attention layers of width "
            f"{stamp.width}, and this model has {found[0]} of width {found[1]}. Train one for it."
        )


def rewriting(sites: Sequence[Site], rewrite: Rewrite) -> ExitStack:
    """Until the result is closed, each site reads `rewrite` of its inputs, except at position 0.

    Position 0 is where attention rests, and its values are far outside any other token's.
    """
    this_pass = threading.local()

    def note_start(stack: nn.Module, args: tuple[Any, ...], options: dict[str, Any]) -> None:
        given = inspect.signature(stack.forward).bind_partial(*args, **options).arguments
        this_pass.is_first, this_pass.inputs = _first_positions(options | given), None

    def replace(number: int, _: nn.Module, args: tuple[Tensor]) -> Tensor:
        # A site's three projections get the same tensor, which is rewritten once.
        if (inputs := args[0]) is not this_pass.inputs:
            first = this_pass.is_first.to(inputs.device)[..., None]
            this_pass.inputs = inputs
            this_pass.rewritten = torch.where(first, inputs, rewrite(number, inputs))
        rewritten: Tensor = this_pass.rewritten
        return rewritten

    with ExitStack() as hooks:
        for stack in dict.fromkeys(site.stack for site in sites):
            hooks.enter_context(stack.register_forward_pre_hook(note_start, with_kwargs=True))
        for number, site in enumerate(sites):
            for projection in site.projections:
                hooks.enter_context(projection.register_forward_pre_hook(partial(replace, number)))
        return hooks.pop_all()


def rewrite_by_row(interventions: Sequence[Intervention | None]) -> Rewrite:
    """With an intervention for each row of the batch, or one for all rows."""
    rows_of: dict[Intervention, list[int]] = {}
    for row, intervention in enumerate(interventions):
        if intervention is not None:
            rows_of.setdefault(intervention, []).append(row)

    def rewrite(site: int, inputs: Tensor) -> Tensor:
        if len(interventions) == 1:
            return next(iter(rows_of))._rewrite(site, inputs)
        outputs = inputs.clone()
        for intervention, rows in rows_of.items():
            outputs[rows] = intervention._rewrite(site, inputs[rows])
        return outputs

    return rewrite


def _attentions(module: nn.Module) -> Iterator[tuple[nn.Module, ...]]:
    for name, part in module.named_modules():
        if not any(word in name.lower() for word in _CROSS_ATTENTION):
            children = dict(part.named_children())
            if layout := next((each for each in _LAYOUTS if children.keys() >= {*each}), None):
                yield tuple(children[key] for key in layout)


def _first_positions(given: dict[str, Any]) -> Tensor:
    """From a stack's arguments, which tokens begin their sequence: [row or 1, position]."""
    tokens = given.get("input_ids")
    length = (given["inputs_embeds"] if tokens is None else tokens).shape[1]
    positions, mask, cache = map(given.get, ("position_ids", "attention_mask", "cache"))
    if positions is not None and positions.dim() == 2:
        return torch.eq(positions, 0)
    if isinstance(mask, Tensor) and mask.dim() == 2:
        return mask.cumsum(dim=1)[:, -length:] <= 1
    return (torch.arange(length) == -int(cache is not None and cache.get_seq_length()))[None]
