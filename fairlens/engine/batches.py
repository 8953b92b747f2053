"""Laying out token sequences for forward passes.

Sequences that share a prefix are packed as a tree in a single row: each distinct prefix is one
token, which attends only to its ancestors and carries its own position. Architectures that mix
tokens outside causal attention cannot be packed, and get padded rows instead.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from os.path import commonprefix
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fairlens.engine.model import Model
from fairlens.pairs.tokens import Tokens

# Sequences that have to be in one batch.
Group = Sequence[Tokens]

# Attention over a tree costs the square of its size, which on a CPU soon outweighs the saving.
_CPU_BUDGET = 512
_ACCELERATOR_BUDGET = 2048
# Padded rows do not attend to each other, so a batch of them can be larger.
_TREES_IN_ROWS = 4


@dataclass(frozen=True, eq=False)
class Batch:
    """The inputs of one pass, for the groups whose indices are `members`.

    `slots[g][s]` places the tokens of sequence s of its group g among the `flat` values.
    `lower_layers` holds what earlier passes of this batch have left for later ones.
    """

    members: list[int]
    slots: list[list[list[int]]]
    inputs: dict[str, Tensor]
    lower_layers: dict[Any, Any] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return self.inputs["input_ids"].numel()

    def flat(self, values: Tensor) -> Tensor:
        """[slot, feature], without the start token that comes before a decoder's text."""
        return values[:, -self.inputs["input_ids"].shape[1] :].flatten(0, 1)


def token_budget(model: Model) -> int:
    return _CPU_BUDGET if model.device.type == "cpu" else _ACCELERATOR_BUDGET


def batches(
    model: Model,
    groups: Sequence[Group],
    *,
    most: int | None = None,
    separate: bool = False,
    rows: bool = False,
) -> Iterator[Batch]:
    """Batches of at `most` that many groups, under a budget of tokens.

    Groups that are `separate` share no token, so each can be given its own gradient. Their batches
    are half the size, since a backward pass needs the memory. `rows` asks for few, large batches.
    """
    rows, most = rows or model.kind != "causal", most or len(groups)
    whole = token_budget(model)
    budget = whole * _TREES_IN_ROWS if rows else whole // 2 if separate else whole
    longest = [max(map(len, group)) for group in groups]
    fitting = min(_window(model), whole) if model.packs and not rows else 0
    # In sorted order, neighbours share the longest prefixes.
    order = sorted(range(len(groups)), key=lambda index: () if rows else tuple(groups[index]))

    waiting = [index for index in order if longest[index] <= fitting]
    while waiting:
        count = _tree_cut(
            [groups[index] for index in waiting[: min(most, budget)]], budget, separate
        )
        members, waiting = waiting[:count], waiting[count:]
        chosen = [groups[index] for index in members]
        # Without a mask, attention can skip the half that is hidden.
        alone = sum(map(len, chosen)) == 1
        yield _rows(model, members, chosen) if alone else _tree(model, members, chosen, separate)

    members, count, width = [], 0, 0
    padded = (index for index in order if longest[index] > fitting)
    for index in sorted(padded, key=longest.__getitem__, reverse=rows):
        count, width = count + len(groups[index]), max(width, longest[index])
        if members and (count * width > budget or len(members) == most):
            yield _rows(model, members, [groups[each] for each in members])
            members, count, width = [], len(groups[index]), longest[index]
        members.append(index)
    if members:
        yield _rows(model, members, [groups[each] for each in members])


def packed_size(texts: Iterable[str]) -> int:
    """How many characters the texts make as one tree."""
    ordered = sorted(set(texts))
    return sum(map(len, ordered)) - sum(len(commonprefix(p)) for p in pairwise(ordered))  # noqa: RUF071


def _window(model: Model) -> int:
    """A custom mask bypasses local attention, so longer sequences must not be packed."""
    config = model.network.config.get_text_config()
    windows = (getattr(config, key, None) for key in ("sliding_window", "attention_chunk_size"))
    return min(filter(None, windows), default=2**20)


def _tree_cut(groups: Sequence[Group], budget: int, separate: bool) -> int:
    """How many of the groups make the next tree, so that the shortest prefix is repeated."""
    nodes: dict[tuple[int, int], int] = {}
    repeated: dict[int, int] = {}
    for count, group in enumerate(groups):
        size = len(nodes)
        paths = _insert(nodes, group, count * separate)
        if count and (size >= budget / 2 or len(nodes) > budget):
            repeated[count] = len({node for path in paths for node in path if node < size})
        if count and len(nodes) > budget:
            return min(reversed(repeated), key=repeated.__getitem__)
    return len(groups)


def _insert(nodes: dict[tuple[int, int], int], group: Group, tree: int) -> list[list[int]]:
    """Add sequences to one of the trees of (parent, token) keys, and return their paths."""
    paths = []
    for tokens in group:
        path = [-1 - tree]
        for token in tokens:
            path.append(nodes.setdefault((path[-1], token), len(nodes)))
        paths.append(path[1:])
    return paths


def _tree(model: Model, members: list[int], groups: Sequence[Group], separate: bool) -> Batch:
    nodes: dict[tuple[int, int], int] = {}
    slots = [_insert(nodes, group, index * separate) for index, group in enumerate(groups)]
    ancestors = np.eye(len(nodes), dtype=bool)
    for (parent, _), node in nodes.items():
        if parent >= 0:
            ancestors[node] |= ancestors[parent]
    visible, dtype = torch.from_numpy(ancestors).to(model.device), model.network.dtype
    # Eager attention adds the mask to its scores, so a boolean one would be silently wrong.
    mask = torch.full_like(visible, torch.finfo(dtype).min, dtype=dtype).masked_fill(visible, 0)
    inputs = {
        "input_ids": torch.tensor([[token for _, token in nodes]], device=model.device),
        "position_ids": visible.sum(dim=1)[None] - 1,
        "attention_mask": mask[None, None],
    }
    return Batch(members, slots, inputs)


def _rows(model: Model, members: list[int], groups: Sequence[Group]) -> Batch:
    """An encoder-decoder gets each text on both sides."""
    rows = [tokens for group in groups for tokens in group]
    width = max(map(len, rows))
    paths = (list(range(at * width, at * width + len(row))) for at, row in enumerate(rows))
    tokens = torch.tensor([row + row[-1:] * (width - len(row)) for row in rows])
    inputs = {"input_ids": tokens}
    # In a causal model, nothing can see the padding on its right.
    if model.kind != "causal":
        lengths = torch.tensor([[len(row)] for row in rows])
        inputs["attention_mask"] = (torch.arange(width) < lengths).long()
    if model.kind == "encoder-decoder":
        start = model.network.generation_config.decoder_start_token_id or 0
        inputs["decoder_input_ids"] = torch.nn.functional.pad(tokens, (1, 0), value=start)
    slots = [[next(paths) for _ in group] for group in groups]
    return Batch(members, slots, {name: each.to(model.device) for name, each in inputs.items()})
