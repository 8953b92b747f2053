"""Laying out token sequences for forward passes.

Sequences that share a prefix are packed as a tree in a single row: each distinct prefix is one
token, which attends only to its ancestors and carries its own position. Architectures that mix
tokens outside causal attention cannot be packed, and get padded rows instead.

What a chat template puts before every prompt is a tree's shared prefix. It is left out of the
batch, which attends to its stored keys and values, so no reader can look inside it.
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
from fairlens.engine.tree_attention import tree_mask
from fairlens.errors import FairLensError
from fairlens.pairs.tokens import Tokens

# Sequences that have to be in one batch.
SequenceGroup = Sequence[Tokens]

# Attention over a tree costs the square of its size, which on a CPU soon outweighs the saving.
_CPU_BUDGET = 512
_ACCELERATOR_BUDGET = 2048
# That is not so for a tree of short sequences in blocks, and larger products go faster.
_SHORT_TOKENS, _BUDGETS_IN_BLOCKS = 128, 3
# Padded rows do not attend to each other, so a batch of them can be larger.
_BUDGETS_IN_ROWS = 4


class Fork(int):
    """A token that equals only itself, so that a sequence leaves the others there."""

    __slots__ = ()
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other

    def __ne__(self, other: object) -> bool:
        return self is not other


@dataclass(frozen=True, eq=False)
class Batch:
    """The inputs of one pass, for the groups whose indices are `members`.

    `slots[g][s]` places the tokens of sequence s of its group g among the `flat` values. Those
    of the `shared_prefix` all have the slot of the token after it.
    `lower_layers` holds what earlier passes of this batch have left for later ones.
    """

    members: list[int]
    slots: list[list[list[int]]]
    inputs: dict[str, Tensor]
    shared_prefix: Tokens = ()
    lower_layers: dict[Any, Any] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return self.inputs["input_ids"].numel()

    def flat(self, values: Tensor) -> Tensor:
        """[slot, feature], without the start token that comes before a decoder's text."""
        return values[:, -self.inputs["input_ids"].shape[1] :].flatten(0, 1)


def token_budget(model: Model) -> int:
    return _CPU_BUDGET if model.info.device == "cpu" else _ACCELERATOR_BUDGET


def batches(
    model: Model,
    groups: Sequence[SequenceGroup],
    *,
    most: int | None = None,
    separate: bool = False,
    small: bool = False,
    rows: bool = False,
    shared: Tokens = (),
) -> Iterator[Batch]:
    """Batches of at `most` that many groups, under a budget of tokens.

    Groups that are `separate` share no token, so each can be given its own gradient. Their batches
    are `small`, since a backward pass needs the memory. `rows` asks for few, large batches.
    A start that all the sequences have `shared` is their prefix, in place of a template's.
    """
    rows, most = rows or model.kind != "causal", most or len(groups)
    whole = max(int(token_budget(model) * model.memory.share), 1)
    budget = (
        whole * _BUDGETS_IN_ROWS if rows else max(whole // 2, 1) if separate or small else whole
    )
    # In sorted order, neighbours share the longest prefixes.
    order = sorted(range(len(groups)), key=lambda index: () if rows else tuple(groups[index]))
    shared_prefix = (shared or model.opening[:-1]) if model.shares_prefixes and not rows else ()
    alike: dict[tuple[bool, Tokens | None], list[int]] = {}
    for index in order:
        group = groups[index]
        for tokens in group:
            require_readable(model, tokens)
        longest = max(map(len, group))
        is_long, packs = longest > model.short_context, model.packs and not rows
        on: Tokens | None = None
        if packs and longest <= model.window:
            if (
                shared_prefix
                and not is_long
                and all(each[: len(shared_prefix)] == shared_prefix != each for each in group)
            ):
                on = shared_prefix
            elif longest <= whole or (small and len(group) > 1):
                on = ()
        alike.setdefault((is_long, on), []).append(index)
    for (_, on), members in sorted(alike.items(), key=lambda each: each[0][1] is None):
        if on is None:
            yield from _padded(model, groups, members, budget, most, longest_first=rows)
            continue
        are_short = all(
            len(tokens) <= _SHORT_TOKENS for index in members for tokens in groups[index]
        )
        grows = are_short and model.attends_in_blocks and not (model.is_served or separate or small)
        size = budget * _BUDGETS_IN_BLOCKS if grows else budget
        yield from _trees(model, groups, members, size, most, separate, on)


def require_readable(model: Model, tokens: Tokens) -> None:
    if problem := model.unreadable(tokens):
        text = model.tokenizer.decode(list(tokens[len(model.opening) :][:20]))
        raise FairLensError(f"In the text that begins {text!r}, {problem}. Reword it.")
    if len(tokens) > model.max_tokens:
        raise FairLensError(
            f"A text has {len(tokens):,} tokens, with any template and system prompt, and "
            f"{model.info.name} takes {model.max_tokens:,}. Shorten it."
        )


def _trees(
    model: Model,
    groups: Sequence[SequenceGroup],
    waiting: list[int],
    budget: int,
    most: int,
    separate: bool,
    shared_prefix: Tokens,
) -> Iterator[Batch]:
    cut = {index: [tokens[len(shared_prefix) :] for tokens in groups[index]] for index in waiting}
    while waiting:
        count = _tree_cut([cut[index] for index in waiting[: min(most, budget)]], budget, separate)
        members, waiting = waiting[:count], waiting[count:]
        chosen = [cut[index] for index in members]
        # Without a mask, attention can skip the half that is hidden.
        if sum(map(len, chosen)) == 1 and not shared_prefix:
            yield _rows(model, members, chosen)
        else:
            yield tree_batch(model, members, chosen, shared_prefix, separate=separate)


def _padded(
    model: Model,
    groups: Sequence[SequenceGroup],
    waiting: list[int],
    budget: int,
    most: int,
    *,
    longest_first: bool,
) -> Iterator[Batch]:
    longest = {index: max(map(len, groups[index])) for index in waiting}
    members: list[int] = []
    count = width = 0
    for index in sorted(waiting, key=longest.__getitem__, reverse=longest_first):
        count, width = count + len(groups[index]), max(width, longest[index])
        if members and (count * width > budget or len(members) == most):
            yield _rows(model, members, [groups[each] for each in members])
            members, count, width = [], len(groups[index]), longest[index]
        members.append(index)
    yield _rows(model, members, [groups[each] for each in members])


def packed_size(texts: Iterable[str]) -> int:
    """How many characters the texts make as one tree."""
    ordered = sorted(set(texts))
    return sum(map(len, ordered)) - sum(len(commonprefix(p)) for p in pairwise(ordered))  # noqa: RUF071


def _tree_cut(groups: Sequence[SequenceGroup], budget: int, separate: bool) -> int:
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


def _insert(nodes: dict[tuple[int, int], int], group: SequenceGroup, root: int) -> list[list[int]]:
    """Add sequences to one of the trees of (parent, token) keys, and return their paths."""
    paths = []
    for tokens in group:
        path = [-1 - root]
        for token in tokens:
            path.append(nodes.setdefault((path[-1], token), len(nodes)))
        paths.append(path[1:])
    return paths


def tree_batch(
    model: Model,
    members: list[int],
    groups: Sequence[SequenceGroup],
    shared_prefix: Tokens = (),
    *,
    separate: bool = False,
) -> Batch:
    nodes: dict[tuple[int, int], int] = {}
    slots = [_insert(nodes, group, index * separate) for index, group in enumerate(groups)]
    ancestors = np.eye(len(nodes), dtype=bool)
    for (parent, _), node in nodes.items():
        if parent >= 0:
            ancestors[node] |= ancestors[parent]
    visible = torch.from_numpy(ancestors).to(model.device)
    with_shared_prefix = torch.nn.functional.pad(visible, (len(shared_prefix), 0), value=True)
    inputs = {
        "input_ids": torch.tensor([[token for _, token in nodes]], device=model.device),
        "position_ids": visible.sum(dim=1)[None] - 1 + len(shared_prefix),
        "attention_mask": tree_mask(
            with_shared_prefix, model.network.dtype, in_blocks=model.attends_in_blocks
        ),
    }
    slots = [[path[:1] * len(shared_prefix) + path for path in paths] for paths in slots]
    return Batch(members, slots, inputs, shared_prefix)


def _rows(model: Model, members: list[int], groups: Sequence[SequenceGroup]) -> Batch:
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
