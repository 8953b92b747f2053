"""Inspecting one neuron: its activation on each token, and what it does to the output."""

from collections.abc import Generator, Sequence
from functools import partial

import torch

from fairlens.edits.edit import NO_EDIT, Edit
from fairlens.edits.neurons import Neuron
from fairlens.engine.activations import neuron_activations
from fairlens.engine.generation import continuation_text
from fairlens.engine.likelihood import next_token_probabilities
from fairlens.engine.model import Model
from fairlens.locate.differences import MAIN, differences
from fairlens.locate.profile import NextTokens, NextTokensByGain, TokenActivations
from fairlens.locate.ranking import Grid
from fairlens.pairs.prompts import prompt_texts
from fairlens.pairs.tokens import Tokens

_NEXT_TOKENS = 8


def difference_steps(model: Model, pairs: Sequence[tuple[str, str]]) -> Generator[None, None, Grid]:
    """Each pair's signed difference at `down_proj_input`, as scored: [pair, layer, neuron]."""
    signed = torch.zeros(len(pairs), model.info.layers, model.info.neurons)
    for members, batch in differences(model, [model.pair(*pair) for pair in pairs]):
        signed[members] = batch[:, MAIN].cpu()
        yield
    return signed.numpy()


def activations_on(
    model: Model, neuron: Neuron, prompts: Sequence[str]
) -> tuple[TokenActivations, ...]:
    """A neuron's activations on each prompt's own tokens."""
    encoded = [model.prompt(prompt) for prompt in prompts]
    sequences = [each.tokens for each in encoded]
    activations = neuron_activations(model, sequences, neuron)
    return tuple(
        TokenActivations(
            prompt_texts(model.tokenizer, prompt, model.info.chat)[own],
            tuple(map(tuple, values[:, own].tolist())),
        )
        for prompt, (_, own), values in zip(prompts, encoded, activations, strict=True)
    )


def next_tokens(
    model: Model, neuron: Neuron, prompts: Sequence[str], gains: Sequence[float]
) -> NextTokensByGain:
    """Compare each prompt's next-token probabilities, unedited and at each of the gains."""
    sequences = [model.prompt(prompt).tokens for prompt in prompts]
    edits = [NO_EDIT, *(Edit({neuron: gain}) for gain in gains)]
    unedited, *edited = next_token_probabilities(model, sequences, edits)
    return {
        gain: tuple(map(partial(_likeliest, model, gain), sequences, unedited, after))
        for gain, after in zip(gains, edited, strict=True)
    }


def _likeliest(
    model: Model, gain: float, sequence: Tokens, before: torch.Tensor, after: torch.Tensor
) -> NextTokens:
    chosen = torch.maximum(before, after).topk(_NEXT_TOKENS).indices
    likeliest = chosen[before[chosen].argsort(descending=True)].tolist()
    return NextTokens(
        gain,
        tuple(continuation_text(model, sequence, (token,), special=True) for token in likeliest),
        tuple(before[likeliest].tolist()),
        tuple(after[likeliest].tolist()),
        float((after - before).abs().sum() / 2),
    )
