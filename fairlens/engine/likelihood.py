"""How likely a model finds each token of a continuation."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fairlens.engine.edits import Edit
from fairlens.engine.model import Model
from fairlens.engine.packing import Batch
from fairlens.pairs.tokens import Tokens


@dataclass(frozen=True)
class Likelihood:
    """For each token of a continuation: its log-probability, and the model's first choice."""

    log_probabilities: tuple[float, ...]
    favourites: Tokens


def likelihoods(
    model: Model, sequences: Sequence[tuple[Tokens, int]], edit: Edit
) -> list[Likelihood]:
    """Score each sequence from its given position on, which must be 1 or later."""
    results = {}
    for indices, batch in model.packer.batches([[tokens[:-1]] for tokens, _ in sequences]):
        items = [sequences[index] for index in indices]
        slots = [
            slot
            for [path], (_, start) in zip(batch.slots, items, strict=True)
            for slot in path[start - 1 :]
        ]
        logits = _logits(model, batch, slots, edit)
        parts = logits.split([len(tokens) - start for tokens, start in items])
        for index, (tokens, start), part in zip(indices, items, parts, strict=True):
            targets = torch.tensor(tokens[start:], device=part.device)
            chosen = part.float().log_softmax(dim=-1).gather(1, targets[:, None])[:, 0]
            results[index] = Likelihood(tuple(chosen.tolist()), tuple(part.argmax(-1).tolist()))
    return [results[index] for index in range(len(sequences))]


def next_token_probabilities(model: Model, sequences: Sequence[Tokens], edit: Edit) -> Tensor:
    """[sequence, vocabulary], on the CPU."""
    rows: dict[int, Tensor] = {}
    for indices, batch in model.packer.batches([[tokens] for tokens in sequences]):
        logits = _logits(model, batch, [path[-1] for [path] in batch.slots], edit)
        rows.update(zip(indices, logits.float().softmax(dim=-1).cpu(), strict=True))
    return torch.stack([rows[index] for index in range(len(sequences))])


def _logits(model: Model, batch: Batch, slots: list[int], edit: Edit) -> Tensor:
    # Narrowing the head's input, rather than calling the head here, keeps whatever the model
    # does to its logits afterwards, such as soft-capping or scaling.
    with model.forward_pass([edit]) as hooks:
        hooks.enter_context(
            model.network.get_output_embeddings().register_forward_pre_hook(
                lambda _, inputs: inputs[0].flatten(0, 1)[None, slots]
            )
        )
        logits: Tensor = model.network(**batch.inputs, use_cache=False).logits[0]
    return logits
