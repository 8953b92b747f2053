"""Decoding with a model's own cache, for what `SplitCache` cannot do. No row can join midway."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from fairlens.edits.edit import Edit
from fairlens.engine.model import Model
from fairlens.pairs.tokens import Tokens

# The keys and values of a batch's tokens take most of its memory, so short rows can be many.
_FEWEST_ROWS, _MOST_ROWS, _TOKENS_A_BATCH = 16, 128, 8_192


class PaddedCache:
    """The state of rows that are padded on the left. Its methods are those of `SplitCache`."""

    def __init__(self, model: Model) -> None:
        self._model, self._width = model, 0
        self._cache: Any = None

    def room(self, longest: int, waiting: int) -> int:
        rows = min(max(_TOKENS_A_BATCH // longest, _FEWEST_ROWS), _MOST_ROWS)
        return 0 if self._width else max(int(rows * self._model.memory.share), 1)

    def adding(self, prompts: Sequence[Tokens], edits: Sequence[Edit]) -> Iterator[None]:
        """The first step reads the prompts."""
        self._width = max(map(len, prompts))
        return iter(())

    def keeping(self, staying: list[int]) -> "PaddedCache":
        if not staying:
            return PaddedCache(self._model)
        self._cache.reorder_cache(torch.tensor(staying, device=self._model.device))
        return self

    def next_logits(self, texts: Sequence[Tokens]) -> Tensor:
        model, width = self._model, self._width
        # LongRoPE changes its frequencies here, so all that is cached is out of date.
        if width == model.short_context + 1:
            self._cache = None
        unread = width if self._cache is None else 1
        padded = [(text[:1] * (width - len(text)) + text)[-unread:] for text in texts]
        positions = torch.arange(width) - torch.tensor([[width - len(text)] for text in texts])
        output = model.network(
            input_ids=torch.tensor(padded, device=model.device),
            position_ids=positions[:, -unread:].clamp(min=0).to(model.device),
            attention_mask=(positions >= 0).long().to(model.device),
            cache=self._cache,
            use_cache=True,
            logits_to_keep=1,
        )
        self._cache, self._width = output.cache, width + 1
        logits: Tensor = output.logits[:, -1]
        return logits
