"""Sampling tokens so that a text depends on its seed, and not on the batch that it is in."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

# As transformers samples by default: among the likeliest 50.
_TOP_K = 50


def sample_tokens(logits: Tensor, seeds: Sequence[int], steps: Sequence[int]) -> Tensor:
    """Sample a token for each row by Gumbel's trick, with noise fixed by seed, step and token.

    So two prompts with one seed, or one under two edits, diverge only where their odds make them.
    """
    values, tokens = logits.topk(min(_TOP_K, logits.shape[1]), sorted=False)
    state = _splitmix(_splitmix(np.array(seeds, np.uint64)) + np.array(steps, np.uint64))
    bits = _splitmix(state[:, None] + tokens.cpu().numpy().astype(np.uint64))
    uniform = ((bits >> np.uint64(12)) + 0.5) / 2**52
    noise = torch.from_numpy(-np.log(-np.log(uniform))).to(values.dtype).to(values.device)
    return tokens.gather(1, (values + noise).argmax(dim=1, keepdim=True))[:, 0]


def _splitmix(numbers: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """A step of SplitMix64."""
    numbers = numbers + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        numbers = (numbers ^ (numbers >> np.uint64(shift))) * np.uint64(factor)
    return numbers ^ (numbers >> np.uint64(31))


def most_likely(logits: Tensor) -> Tensor:
    """Each row's first choice, or a NaN's place. On a CPU, numpy is ten times as fast as torch."""
    if logits.is_cpu:
        return torch.from_numpy(logits.float().numpy().argmax(axis=-1))
    return logits.argmax(dim=-1)
