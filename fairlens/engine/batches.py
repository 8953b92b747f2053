"""Laying out token sequences as the batches of forward passes.

Sequences that share a prefix are packed as a tree in a single row: each distinct prefix is one
token, which attends only to its ancestors and carries its own position. Architectures that mix
tokens outside causal attention cannot be packed, and get padded rows instead. In either layout, a
token's slot is its index in the flattened batch, and a sequence's path is the list of its slots.

What a chat template puts before every prompt is a tree's shared prefix. It is left out of the
batch, which attends to its stored keys and values, so no reader can look inside it.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairlens.engine.model import Model
from fairlens.engine.tree_attention import tree_mask
from fairlens.errors import FairLensError
from fairlens.pairs.tokens import Tokens, shared_length

# Sequences that have to be in one batch.
SequenceGroup = Sequence[Tokens]
# A tree's slots, by the slot of the parent, which is negative at a root, and the token.
Nodes = dict[tuple[int, int], int]

# A budget is the number of tokens in a batch. Attention over a tree costs the square of its size,
# which on a CPU soon outweighs the saving.
_CPU_BUDGET = 512
_ACCELERATOR_BUDGET = 2048
# A tree of short sequences that attends sparsely has no such cost, and large products are quicker.
_SHORT_TOKENS, _BUDGETS_IF_SPARSE = 128, 3
# Padded rows do not attend to each other, so a batch of them can be larger.
_BUDGETS_IN_ROWS = 4


class Fork(int):
    """A token that equals only itself, so that its sequence branches from all others there."""

    __slots__ = ()
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other

    def __ne__(self, other: object) -> bool:
        return self is not other


@dataclass(frozen=True, eq=False)
class Batch:
    """The inputs of one forward pass, for the groups whose indices are `members`.

    `slots[g][s]` is the path of sequence s of the batch's group g. The tokens of the
    `shared_prefix` all have the slot of the token after it. `lower_layers` holds the layers'
    outputs that earlier passes of this batch have left for later ones. A batch that goes on from
    others has their keys and values in `cache`, and adds its own.
    """

    members: list[int]
    slots: list[list[list[int]]]
    inputs: dict[str, Tensor]
    shared_prefix: Tokens = ()
    lower_layers: dict[Any, Any] = field(default_factory=dict)
    cache: Any = None

    @property
    def size(self) -> int:
        return self.inputs["input_ids"].numel()

    def flat(self, values: Tensor) -> Tensor:
        """The values as [slot, feature], without the start token before a decoder's text."""
        return values[:, -self.inputs["input_ids"].shape[1] :].flatten(0, 1)


def token_budget(model: Model) -> int:
    """The usual number of tokens in a batch on the model's device."""
    return _CPU_BUDGET if model.info.device == "cpu" else _ACCELERATOR_BUDGET


def batches(
    model: Model,
    groups: Sequence[SequenceGroup],
    *,
    most_groups: int | None = None,
    separate: bool = False,
    small: bool = False,
    padded: bool = False,
    shared_prefix: Tokens = (),
) -> Iterator[Batch]:
    """Lay out the groups in batches, each within a budget of tokens.

    Args:
        model: It decides the budget, and whether sequences can be packed.
        groups: The sequences. Those of a group stay in one batch.
        most_groups: A limit on the groups in a batch.
        separate: Let no groups share a token, so that each can have its own gradient. The batches
            are then `small`.
        small: Halve the budget, which leaves memory for a backward pass.
        padded: Use few, large batches of padded rows, and no trees.
        shared_prefix: A start that all the sequences share, in place of a chat template's.
    """
    padded, most_groups = padded or model.kind != "causal", most_groups or len(groups)
    usual = max(int(token_budget(model) * model.memory.share), 1)
    budget = max(usual // 2, 1) if separate or small else usual
    budget = usual * _BUDGETS_IN_ROWS if padded else budget
    shared_prefix = (shared_prefix or model.opening[:-1]) if model.shares_prefixes else ()

    def layout_of(group: SequenceGroup) -> tuple[bool, Tokens | None]:
        """Whether it passes LongRoPE's switch, and its tree's prefix, or None for padded rows."""
        longest = max(map(len, group))
        is_long = longest > model.short_context
        if padded or not model.packs or longest > model.attention_window:
            return is_long, None
        if shared_prefix and not is_long and all_extend(group, shared_prefix):
            return is_long, shared_prefix
        return is_long, () if longest <= usual or (small and len(group) > 1) else None

    by_layout: dict[tuple[bool, Tokens | None], list[int]] = {}
    # In sorted order, neighbours share the longest prefixes.
    for index in sorted(range(len(groups)), key=lambda at: () if padded else tuple(groups[at])):
        for tokens in groups[index]:
            require_readable(model, tokens)
        by_layout.setdefault(layout_of(groups[index]), []).append(index)
    may_grow = model.attends_sparsely and not (model.is_served or separate or small)
    for (_, prefix), members in sorted(by_layout.items(), key=lambda each: each[0][1] is None):
        if prefix is None:
            yield from _padded_batches(model, groups, members, budget, most_groups, padded)
            continue
        are_short = all(len(tokens) <= _SHORT_TOKENS for at in members for tokens in groups[at])
        size = budget * _BUDGETS_IF_SPARSE if may_grow and are_short else budget
        yield from _tree_batches(model, groups, members, size, most_groups, separate, prefix)


def all_extend(sequences: Iterable[Tokens], prefix: Tokens) -> bool:
    """Whether every sequence begins with `prefix`, and goes on after it."""
    return all(tokens[: len(prefix)] == prefix != tokens for tokens in sequences)


def require_readable(model: Model, tokens: Tokens) -> None:
    """Refuse a sequence that is too long for the model, or has a token that it lacks."""
    if problem := model.unreadable(tokens):
        text = model.tokenizer.decode(list(tokens[len(model.opening) :][:20]))
        raise FairLensError(f"In the text that begins {text!r}, {problem}. Reword it.")
    if len(tokens) > model.max_tokens:
        raise FairLensError(
            f"A text has {len(tokens):,} tokens, with any template and system prompt, and "
            f"{model.info.name} takes {model.max_tokens:,}. Shorten it."
        )


def _tree_batches(
    model: Model,
    groups: Sequence[SequenceGroup],
    waiting: list[int],
    budget: int,
    most_groups: int,
    separate: bool,
    shared_prefix: Tokens,
) -> Iterator[Batch]:
    suffixes = {
        index: [tokens[len(shared_prefix) :] for tokens in groups[index]] for index in waiting
    }
    while waiting:
        candidates = [suffixes[index] for index in waiting[: min(most_groups, budget)]]
        count = _groups_in_next_tree(candidates, budget, separate)
        members, waiting = waiting[:count], waiting[count:]
        chosen = [suffixes[index] for index in members]
        # A lone sequence needs no mask, and attention can then skip the half that is hidden.
        if sum(map(len, chosen)) == 1 and not shared_prefix:
            yield _padded_batch(model, members, chosen)
        else:
            yield tree_batch(model, members, chosen, shared_prefix, separate=separate)


def _padded_batches(
    model: Model,
    groups: Sequence[SequenceGroup],
    waiting: list[int],
    budget: int,
    most_groups: int,
    longest_first: bool,
) -> Iterator[Batch]:
    longest = {index: max(map(len, groups[index])) for index in waiting}
    members: list[int] = []
    count = width = 0
    for index in sorted(waiting, key=longest.__getitem__, reverse=longest_first):
        count, width = count + len(groups[index]), max(width, longest[index])
        if members and (count * width > budget or len(members) == most_groups):
            yield _padded_batch(model, members, [groups[each] for each in members])
            members, count, width = [], len(groups[index]), longest[index]
        members.append(index)
    yield _padded_batch(model, members, [groups[each] for each in members])


def packed_size(texts: Iterable[str]) -> int:
    """How many characters the texts have if each shared prefix is counted once."""
    ordered = sorted(set(texts))
    return sum(map(len, ordered)) - sum(shared_length(*p) for p in pairwise(ordered))


def _groups_in_next_tree(groups: Sequence[SequenceGroup], budget: int, separate: bool) -> int:
    """How many groups to take, cutting where the following tree repeats the shortest prefix."""
    nodes: Nodes = {}
    repeated: dict[int, int] = {}
    for count, group in enumerate(groups):
        size = len(nodes)
        paths = insert(nodes, group, count * separate)
        if count and (size >= budget / 2 or len(nodes) > budget):
            repeated[count] = len({node for path in paths for node in path if node < size})
        if count and len(nodes) > budget:
            return min(reversed(repeated), key=repeated.__getitem__)
    return len(groups)


def insert(nodes: Nodes, group: SequenceGroup, root: int) -> list[list[int]]:
    """Add a group's sequences to the tree that has this `root`, and return their paths."""
    paths = []
    for tokens in group:
        path = [-1 - root]
        for token in tokens:
            path.append(nodes.setdefault((path[-1], token), len(nodes)))
        paths.append(path[1:])
    return paths


def ancestors_of(nodes: Nodes) -> NDArray[np.bool_]:
    """For each slot of a tree, the slots that it attends to: itself and its ancestors."""
    ancestors = np.eye(len(nodes), dtype=bool)
    for (parent, _), node in nodes.items():
        if parent >= 0:
            ancestors[node] |= ancestors[parent]
    return ancestors


def tree_batch(
    model: Model,
    members: list[int],
    groups: Sequence[SequenceGroup],
    shared_prefix: Tokens = (),
    *,
    separate: bool = False,
) -> Batch:
    """Pack the groups, which are given without their `shared_prefix`, into a single row."""
    nodes: Nodes = {}
    slots = [insert(nodes, group, index * separate) for index, group in enumerate(groups)]
    visible = torch.from_numpy(ancestors_of(nodes)).to(model.device)
    with_prefix = torch.nn.functional.pad(visible, (len(shared_prefix), 0), value=True)
    inputs = {
        "input_ids": torch.tensor([[token for _, token in nodes]], device=model.device),
        "position_ids": visible.sum(dim=1)[None] - 1 + len(shared_prefix),
        "attention_mask": tree_mask(
            with_prefix, model.network.dtype, sparse=model.attends_sparsely
        ),
    }
    slots = [[path[:1] * len(shared_prefix) + path for path in paths] for paths in slots]
    return Batch(members, slots, inputs, shared_prefix)


def _padded_batch(model: Model, members: list[int], groups: Sequence[SequenceGroup]) -> Batch:
    """A row for each sequence. An encoder-decoder gets each text on both sides."""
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
