"""Generating tokens in a batch that rows join and leave, each with its own edit and settings."""

import logging
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from fairlens.edits.edit import Edit
from fairlens.engine.batches import require_readable
from fairlens.engine.hooks import editing, require_shape
from fairlens.engine.model import Model
from fairlens.engine.padded_cache import PaddedCache
from fairlens.engine.running import overflowed
from fairlens.engine.sampling import most_likely, sample_tokens
from fairlens.engine.split_attention import SplitCache
from fairlens.pairs.tokens import Tokens

_logger = logging.getLogger(__name__)

_CacheKind = type[SplitCache] | type[PaddedCache]


class DecodingRow(NamedTuple):
    """One prompt to continue. Decoding is greedy, unless there is a `seed` to sample with."""

    tokens: Tokens
    edit: Edit
    max_new_tokens: int
    repetition_penalty: float = 1.0
    seed: int | None = None
    temperature: float = 1.0


@dataclass(eq=False)
class _Text:
    """A row as it is being written."""

    row: DecodingRow
    # They are the caller's, since a chat has other ones than a plain prompt in the same batch.
    end_tokens: set[int]
    new: Tokens = ()
    ended: bool = False
    overflowed: bool = False

    @property
    def tokens(self) -> Tokens:
        return self.row.tokens + self.new

    @property
    def longest(self) -> int:
        return len(self.row.tokens) + self.row.max_new_tokens


def decode(
    model: Model,
    rows: Sequence[DecodingRow],
    wanted: Callable[[int], bool] = lambda _: True,
    *,
    shared: bool = False,
) -> Iterator[list[Tokens]]:
    """After each step, yield every row's new tokens so far. The model is free between steps.

    A row leaves its batch when it has ended, or when its index is no longer `wanted`. Rows that are
    `shared` join the model's one running batch, beside those of other callers. The checkpoint's
    generation settings are ignored, apart from the tokens that end a text.
    """
    for texts in _writing(model, rows, shared):
        yield [text.new for text in texts]
        for text in {*texts} - {text for at, text in enumerate(texts) if wanted(at)}:
            text.ended = True


def decoding_steps(
    model: Model, rows: Sequence[DecodingRow]
) -> Generator[float, None, list[Tokens]]:
    """Return each row's new tokens. After each step, yield the share that is done."""
    texts: list[_Text] = []
    for texts in _writing(model, rows, shared=False):
        yield sum(t.ended or len(t.new) / t.row.max_new_tokens for t in texts) / len(texts)
    return [text.new for text in texts]


class RunningBatch:
    """Texts that get a token each in one pass. Any caller's step moves all of them on."""

    def __init__(self, model: Model, kind: _CacheKind) -> None:
        self._model, self._waiting, self._taken = model, list[_Text](), 0
        self._steps = _batch_steps(model, kind, self._waiting)

    def writing(self, texts: list[_Text]) -> Iterator[None]:
        """Add the texts, and yield after each step until they have ended.

        It yields before its first step, so that callers who take turns are read in together, and it
        takes no step if another caller has taken one since.
        """
        with self._model.held():
            self._waiting += texts
        while not all(text.ended for text in texts):
            seen = self._taken
            yield
            if self._taken == seen:
                self._step(texts)
        yield

    def _step(self, texts: list[_Text]) -> None:
        with self._model.held():
            if not all(text.ended for text in texts):
                self._taken += 1
                next(self._steps)


# Each network's shared batch, for as long as any caller is writing in it.
_shared = WeakValueDictionary[object, RunningBatch]()


def _writing(model: Model, rows: Sequence[DecodingRow], shared: bool) -> Iterator[list[_Text]]:
    model.require_causal("write text")
    require_shape(model.anatomy, {row.edit for row in rows})
    # Equal rows are decoded once, so rounding can never tell an empty edit from no edit.
    distinct: dict[object, _Text] = {}
    texts, ends = [], model.end_tokens
    for row in rows:
        require_readable(model, row.tokens)
        key = row.tokens, frozenset(row.edit.changes.items()), *row[2:]
        texts.append(distinct.setdefault(key, _Text(row, ends)))
    groups: dict[tuple[_CacheKind, int], list[_Text]] = {}
    for text in distinct.values():
        groups.setdefault(_layout(model, text), []).append(text)
    try:
        for (kind, _), group in groups.items():
            if shared and kind is SplitCache:
                steps = _in_shared_batch(model, group)
            else:
                steps = RunningBatch(model, kind).writing(group)
            for _ in steps:
                if any(text.overflowed for text in group):
                    raise overflowed(model)
                yield texts
    finally:
        for text in texts:
            text.ended = True


def _layout(model: Model, text: _Text) -> tuple[_CacheKind, int]:
    """The cache that a text needs, and the length of prompt that its batch must have, or 0."""
    fits = text.longest <= model.short_context
    if model.joins_batches and fits and text.longest <= model.attention_window:
        return SplitCache, 0
    # A model that cannot be packed carries state along a row, which padding could leak into.
    return PaddedCache, 0 if model.packs and fits else len(text.tokens)


def _in_shared_batch(model: Model, texts: list[_Text]) -> Iterator[None]:
    """Write in the model's running batch. If that fails, each caller goes on in one of its own."""
    with model.held():
        batch = _shared.get(model.network) or RunningBatch(model, SplitCache)
        _shared[model.network] = batch
    try:
        yield from batch.writing(texts)
        return
    except Exception as error:
        # The fault may be another caller's. If it is this one's, it comes again.
        _logger.info("A shared batch failed with %s.", type(error).__name__)
    del batch
    yield from RunningBatch(model, SplitCache).writing(texts)


def _batch_steps(model: Model, kind: _CacheKind, waiting: list[_Text]) -> Generator[None]:
    """Read texts in as there is room, and write them, a pass at a step. The model must be held."""
    running, cache = list[_Text](), kind(model)
    while True:
        waiting[:] = [text for text in waiting if not text.ended]
        staying = _with_fewest_moves([at for at, text in enumerate(running) if not text.ended])
        if len(staying) < len(running):
            running, cache = [running[at] for at in staying], cache.keeping(staying)
        longest = max((text.longest for text in running + waiting), default=1)
        if joining := waiting[: cache.room(longest, len(waiting))]:
            del waiting[: len(joining)]
            yield from cache.adding([t.tokens for t in joining], [t.row.edit for t in joining])
            running += joining
            if waiting or any(text.ended for text in running):
                continue
        with editing(model.anatomy, [text.row.edit for text in running]):
            logits = cache.next_logits([text.tokens for text in running])
        for text, token in zip(running, _choose(logits.float(), running), strict=True):
            text.overflowed = token < 0
            if not (stops := text.overflowed or token in text.end_tokens):
                text.new += (token,)
            text.ended |= stops or len(text.new) == text.row.max_new_tokens
        del logits
        yield


def _with_fewest_moves(staying: list[int]) -> list[int]:
    """The rows in an order in which the last take the places of those that left."""
    kept, last = {*staying}, reversed(staying)
    return [at if at in kept else next(last) for at in range(len(staying))]


def _choose(logits: Tensor, texts: Sequence[_Text]) -> list[int]:
    """Each text's next token, or −1 if its logits are not all numbers."""
    rows = [text.row for text in texts]
    for at, text in enumerate(texts):
        if (penalty := text.row.repetition_penalty) != 1:
            seen = logits[at, used := [*{*text.tokens}]]
            logits[at, used] = torch.where(seen < 0, seen * penalty, seen / penalty)
    chosen = most_likely(logits)
    best = logits.gather(1, chosen[:, None])[:, 0]
    if sampled := [at for at, row in enumerate(rows) if row.seed is not None]:
        seeds, steps = (
            [rows[at].seed or 0 for at in sampled],
            [len(texts[at].new) for at in sampled],
        )
        sampled_logits = logits if len(sampled) == len(rows) else logits[sampled]
        if any(rows[at].temperature != 1 for at in sampled):
            temperatures = logits.new_tensor([[rows[at].temperature] for at in sampled])
            sampled_logits = sampled_logits / temperatures
        chosen[sampled] = sample_tokens(sampled_logits, seeds, steps)
    return chosen.masked_fill(best.isnan(), -1).tolist()
