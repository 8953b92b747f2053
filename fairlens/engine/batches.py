"""Padded batches with a mask, which causal, masked and encoder-decoder models all take."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from fairlens.engine.model import Model
from fairlens.pairs.tokens import Tokens

# Padded rows do not attend to each other, so a batch can be larger than a packed tree.
_TREES_A_BATCH = 4


@dataclass(frozen=True)
class PlainBatch:
    """The sequences at `indices`, padded on the right to `width`."""

    indices: list[int]
    width: int
    inputs: dict[str, Any]


def plain_batches(model: Model, sequences: Sequence[Tokens]) -> Iterator[PlainBatch]:
    """Sequences of like length go together. An encoder-decoder gets each text on both sides."""
    waiting = sorted(range(len(sequences)), key=lambda index: -len(sequences[index]))
    while waiting:
        width = len(sequences[waiting[0]])
        count = max(model.packer.budget * _TREES_A_BATCH // width, 1)
        indices, waiting = waiting[:count], waiting[count:]
        rows = [sequences[index] for index in indices]
        tokens = torch.tensor([row + row[-1:] * (width - len(row)) for row in rows])
        mask = torch.arange(width) < torch.tensor([[len(row)] for row in rows])
        tensors = {"input_ids": tokens, "attention_mask": mask.long()}
        if model.kind == "encoder-decoder":
            start = model.network.generation_config.decoder_start_token_id or 0
            tensors["decoder_input_ids"] = torch.nn.functional.pad(tokens, (1, 0), value=start)
        inputs = {name: tensor.to(model.device) for name, tensor in tensors.items()}
        yield PlainBatch(indices, width, inputs | {"use_cache": False})
