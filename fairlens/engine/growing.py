"""Reading the next token after sequences that grow and branch, as they do in a beam search.

Where a model can be packed, they form one tree whose keys and values are kept. Each step then
reads only its new tokens.
"""

from collections.abc import Generator, Sequence

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache

from fairlens.edits.edit import NO_EDIT
from fairlens.engine.batches import (
    Batch,
    Fork,
    Nodes,
    all_extend,
    ancestors_of,
    insert,
    require_readable,
)
from fairlens.engine.likelihood import NextToken
from fairlens.engine.model import Model
from fairlens.engine.running import Inputs, collect
from fairlens.engine.shared_prefixes import prefix_cache
from fairlens.engine.tree_attention import tree_mask
from fairlens.pairs.tokens import Tokens


class GrowingTree:
    """The unedited model's predictions after `starts`, and up to `room` more tokens of each."""

    def __init__(self, model: Model, starts: Sequence[Tokens], room: int) -> None:
        longest, opening = max(map(len, starts)) + room, model.opening[:-1]
        self._is_packed = model.packs and longest <= min(
            model.attention_window, model.short_context
        )
        self._prefix = opening if model.shares_prefixes and all_extend(starts, opening) else ()
        self._model, self._nodes, self._cache = model, Nodes(), DynamicCache()

    def next_logs(
        self, sequences: Sequence[Tokens]
    ) -> Generator[float, None, dict[Tokens, Tensor]]:
        """The next token's log-probabilities after each sequence."""
        distinct = list(dict.fromkeys(sequences))
        inputs: Inputs = [self._batch(distinct)] if self._is_packed else [[s] for s in distinct]
        [found] = yield from collect(self._model, inputs, NextToken())
        return dict(zip(distinct, found, strict=True))

    def _batch(self, sequences: list[Tokens]) -> Batch:
        """Add the sequences to the tree, and make a batch of the tokens that it lacked."""
        model, known, skipped = self._model, len(self._nodes), len(self._prefix)
        for tokens in sequences:
            require_readable(model, tokens)
        if skipped and not known:
            with model.held():
                self._cache = prefix_cache(model, self._prefix, NO_EDIT)
        paths = insert(self._nodes, [tokens[skipped:] for tokens in sequences], 0)
        for at, tokens in enumerate(sequences):
            # An earlier step has read this end, on the way to a longer sequence.
            if paths[at][-1] < known:
                [paths[at]] = insert(self._nodes, [(*tokens[skipped:-1], Fork(tokens[-1]))], 0)
        seen = np.pad(ancestors_of(self._nodes)[known:], ((0, 0), (skipped, 0)), constant_values=1)
        visible = torch.from_numpy(seen).to(model.device)
        new = [token for _, token in self._nodes][known:]
        inputs = {
            "input_ids": torch.tensor([new], device=model.device),
            "position_ids": visible.sum(dim=1)[None] - 1,
            "attention_mask": tree_mask(
                visible, model.network.dtype, sparse=model.attends_sparsely
            ),
        }
        slots = [[[path[-1] - known]] for path in paths]
        return Batch([*range(len(sequences))], slots, inputs, cache=self._cache)
