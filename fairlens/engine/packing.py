"""Laying out many token sequences for one forward pass.

Sequences that share a prefix are packed as a tree in a single row: each distinct prefix is one
token, which attends only to its ancestors and carries its own position. Architectures that mix
tokens outside attention cannot be packed, and get padded rows instead.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from os.path import commonprefix
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from fairlens.engine.devices import main_device
from fairlens.pairs.tokens import Tokens

Group = Sequence[Tokens]

# Attention over a tree costs the square of its size, which on a CPU soon outweighs the saving.
_CPU_BUDGET = 512
_ACCELERATOR_BUDGET = 2048
_MAX_GROUPS = 64


@dataclass(frozen=True)
class Batch:
    """The inputs of one pass. `slots[g][s]` places sequence s of group g in the flat outputs."""

    inputs: dict[str, Tensor]
    slots: list[list[list[int]]]

    @property
    def size(self) -> int:
        return self.inputs["input_ids"].numel()


class Packer:
    """Cuts groups of sequences into batches under a token budget. A group is never split."""

    def __init__(self, network: PreTrainedModel, *, trees: bool) -> None:
        self.trees = trees
        self._network = network
        # A custom mask bypasses local attention, so longer sequences must not be packed.
        config = network.config.get_text_config()
        windows = (getattr(config, key, None) for key in ("sliding_window", "attention_chunk_size"))
        self._window: int = min(filter(None, windows), default=2**20)

    def batches(
        self, groups: Sequence[Group], *, apart: bool = False
    ) -> Iterator[tuple[list[int], Batch]]:
        """Each batch, with the indices of the groups in it.

        Groups that are kept `apart` share no token, so each can be given its own gradient. Their
        batches are half the size, since a backward pass needs the memory.
        """
        budget = self.budget // 2 if apart else self.budget
        # In sorted order, neighbours share the longest prefixes.
        order = sorted(range(len(groups)), key=lambda index: tuple(groups[index]))
        packed = [index for index in order if self._fits_a_tree(groups[index])]
        padded = [index for index in order if not self._fits_a_tree(groups[index])]
        padded.sort(key=lambda index: max(map(len, groups[index])))
        for indices in _tree_chunks(groups, packed, budget, apart):
            yield indices, self.tree([groups[index] for index in indices], apart=apart)
        for indices in _padded_chunks(groups, padded, budget):
            yield indices, self.padded([groups[index] for index in indices])

    def sequence_batches(self, sequences: Iterable[Tokens]) -> Iterator[tuple[list[Tokens], Batch]]:
        """Batches of one group each, with its sequences. Equal sequences are run once."""
        distinct = sorted(set(sequences))
        for run in _runs([each for each in distinct if self._fits_a_tree([each])], self.budget):
            # Without a mask, attention can skip the half that is hidden.
            yield run, self.tree([run]) if len(run) > 1 else self.padded([run])
        long = sorted((each for each in distinct if not self._fits_a_tree([each])), key=len)
        for indices in _padded_chunks([[each] for each in long], range(len(long)), self.budget):
            run = [long[index] for index in indices]
            yield run, self.padded([run])

    def tree(self, groups: Sequence[Group], *, apart: bool = False) -> Batch:
        nodes: dict[tuple[int, int], int] = {}
        slots = [_insert(nodes, group, index * apart) for index, group in enumerate(groups)]
        ancestors = np.eye(len(nodes), dtype=bool)
        for (parent, _), node in nodes.items():
            if parent >= 0:
                ancestors[node] |= ancestors[parent]
        visible = torch.from_numpy(ancestors).to(main_device(self._network))
        # Eager attention adds the mask to its scores, so a boolean one would be silently wrong.
        dtype = self._network.dtype
        mask = torch.full_like(visible, torch.finfo(dtype).min, dtype=dtype).masked_fill(visible, 0)
        return self._batch(
            slots,
            input_ids=torch.tensor([[token for _, token in nodes]]),
            position_ids=visible.sum(dim=1)[None] - 1,
            attention_mask=mask[None, None],
        )

    def padded(self, groups: Sequence[Group]) -> Batch:
        # Padding on the right needs no mask: in a causal model nothing before it can see it.
        width = max(len(tokens) for group in groups for tokens in group)
        rows = [
            tokens + tokens[-1:] * (width - len(tokens)) for group in groups for tokens in group
        ]
        starts = iter(range(0, len(rows) * width, width))
        slots = [
            [
                list(range(start, start + len(tokens)))
                for tokens, start in zip(group, starts, strict=False)
            ]
            for group in groups
        ]
        return self._batch(slots, input_ids=torch.tensor(rows))

    @property
    def budget(self) -> int:
        return _CPU_BUDGET if main_device(self._network).type == "cpu" else _ACCELERATOR_BUDGET

    def _fits_a_tree(self, group: Group) -> bool:
        return self.trees and max(map(len, group)) <= min(self._window, self.budget)

    def _batch(self, slots: list[list[list[int]]], **inputs: Tensor) -> Batch:
        device = main_device(self._network)
        return Batch({name: value.to(device) for name, value in inputs.items()}, slots)


def packed_size(texts: Iterable[str]) -> int:
    """How many characters the texts make as one tree."""
    ordered = sorted(set(texts))
    return sum(map(len, ordered)) - sum(_shared_lengths(ordered))


def _shared_lengths(ordered: Sequence[Any]) -> list[int]:
    """How much of each sequence the one before it has too."""
    return [0, *(len(commonprefix(pair)) for pair in pairwise(ordered))]  # noqa: RUF071


def _runs(ordered: list[Tokens], budget: int) -> Iterator[list[Tokens]]:
    """Cut sorted sequences into trees, where that means repeating the shortest prefixes."""
    shared = _shared_lengths(ordered)
    start = 0
    while start < len(ordered):
        end, size, cuts = start + 1, len(ordered[start]), []
        while end < len(ordered) and size <= budget:
            added = len(ordered[end]) - shared[end]
            if size >= budget / 2 or size + added > budget:
                cuts.append(end)
            end, size = end + 1, size + added
        if size > budget:
            end = min(reversed(cuts), key=shared.__getitem__)
        yield ordered[start:end]
        start = end


def _tree_chunks(
    groups: Sequence[Group], order: Iterable[int], budget: int, apart: bool
) -> Iterator[list[int]]:
    chunk: list[int] = []
    nodes: dict[tuple[int, int], int] = {}
    for index in order:
        _insert(nodes, groups[index], index * apart)
        if chunk and (len(nodes) > budget or len(chunk) == _MAX_GROUPS):
            yield chunk
            chunk, nodes = [], {}
            _insert(nodes, groups[index], index * apart)
        chunk.append(index)
    if chunk:
        yield chunk


def _padded_chunks(
    groups: Sequence[Group], order: Iterable[int], budget: int
) -> Iterator[list[int]]:
    chunk: list[int] = []
    rows = 0
    for index in order:
        rows += len(groups[index])
        size = rows * max(map(len, groups[index]))
        if chunk and (size > budget or len(chunk) == _MAX_GROUPS):
            yield chunk
            chunk, rows = [], len(groups[index])
        chunk.append(index)
    if chunk:
        yield chunk


def _insert(nodes: dict[tuple[int, int], int], group: Group, tree: int) -> list[list[int]]:
    """Add sequences to one of the trees of (parent, token) keys, and return their paths."""
    paths = []
    for tokens in group:
        path = [-1 - tree]
        for token in tokens:
            path.append(nodes.setdefault((path[-1], token), len(nodes)))
        paths.append(path[1:])
    return paths


@torch.inference_mode()
def packs_correctly(network: PreTrainedModel) -> bool:
    """Whether a packed branch ignores its sibling, and equals a plain pass."""
    packer = Packer(network, trees=True)
    branch = (11, 12, 21, 22, 23, 24)

    def states(batch: Batch) -> Tensor:
        output = network.get_decoder()(**batch.inputs, use_cache=False)
        flat: Tensor = output.last_hidden_state.flatten(0, 1)
        return flat[batch.slots[0][-1]].float()

    plain = states(packer.padded([[branch]]))
    try:
        packed, beside_another = (
            states(packer.tree([[(11, 12, *sibling), branch]]))
            for sibling in ((13, 14, 15, 16, 17), (31, 32, 33, 34, 35))
        )
    except Exception:  # Each architecture rejects a 4D mask in its own way.
        return False
    # Rounding differs between the two layouts but not between siblings, so only the first
    # comparison can be exact. It catches a leak that 16-bit rounding would hide from the second.
    tolerance = 1e-4 if network.dtype == torch.float32 else 0.1
    return torch.equal(packed, beside_another) and bool(
        (packed - plain).norm() <= tolerance * plain.norm()
    )
