"""Following one pair through the model: by patching its residual stream, and by attention."""

from collections.abc import Generator, Sequence
from itertools import chain

import torch
from torch import Tensor

from fairlens.edits.edit import NO_EDIT
from fairlens.edits.neurons import Head
from fairlens.edits.points import Point
from fairlens.engine.activations import attention_weights
from fairlens.engine.batches import Fork, batches, token_budget
from fairlens.engine.model import Model
from fairlens.engine.patching import LogitMetric, Moves, patched
from fairlens.errors import FairLensError
from fairlens.locate.tracing.closeups import Attention, Flow
from fairlens.measure.gaps import divergence, forked, sides_of, toward
from fairlens.measure.margins import require_finite
from fairlens.pairs.alignment import Column
from fairlens.pairs.pair import Pair
from fairlens.pairs.prompts import prompt_texts
from fairlens.pairs.tokens import Tokens

# Each column costs a pass over the rest of the prompt, so a long pair's middle ones are merged.
_MOST_COLUMNS = 9
# Below this, rounding would be much of any share.
_LEAST_DIVERGENCE = {"float32": 1e-6}
_LEAST_IN_16_BITS = 1e-3


def flow_steps(model: Model, pair: Pair) -> Generator[float, None, Flow]:
    """A copy of prompt 2 for each column and each of some layers, all in one pass at a time."""
    try:
        sides = sides_of(model, Pair(pair.prompt_1, pair.prompt_2))
    except FairLensError as error:
        raise FairLensError(f"The pair cannot be followed: {error}.") from None
    (first,), (second,) = sides.given
    spans, layers = _spans(sides.columns, first, second), model.info.layers
    starts = [span[0][1][0] for span in spans]
    room = token_budget(model) * model.memory.share / 2
    count = min(max(int(room / sum(len(second) - start for start in starts)), 1), layers)
    copies = [forked(second, at, Fork(second[at])) for _ in range(count) for at in starts]
    [batch] = batches(model, [[first, second, *copies]])
    source, _, *paths = batch.slots[0]
    moves = [_copying(spans[at % len(spans)], source, path) for at, path in enumerate(paths)]
    outcome = LogitMetric([path[-1] for path in batch.slots[0]], _from_the_first)
    whole = float(require_finite(patched(model, batch, (), outcome), model.info.dtype)[0])
    if whole < _LEAST_DIVERGENCE.get(model.info.dtype, _LEAST_IN_16_BITS):
        raise FairLensError("The model expects the same after both prompts, so nothing travels.")
    left = torch.zeros(layers, len(spans))
    for lowest in range(0, layers, count):
        some = range(lowest, min(lowest + count, layers))
        points = ({Point("residual", layer): None} for layer in some for _ in spans)
        found = patched(model, batch, list(zip(moves, points, strict=False)), outcome)
        left[some] = found[1:].view(count, -1)[: len(some)]
        yield 1 - (1 - some.stop / layers) ** 2
    shares = 1 - require_finite(left, model.info.dtype) / whole
    texts = [
        prompt_texts(model.tokenizer, p, model.info.chat) for p in (pair.prompt_1, pair.prompt_2)
    ]
    columns = (
        tuple("".join(texts[side][at] for each in span for at in each[side]) for side in (0, 1))
        for span in spans
    )
    return Flow(tuple((a, b) for a, b in columns), tuple(map(tuple, shares.tolist())), whole)


def head_attention(model: Model, head: Head, prompt: str) -> Attention:
    tokens, own = model.prompt(prompt)
    [[weights]] = attention_weights(model, tokens, [NO_EDIT], head)
    texts = prompt_texts(model.tokenizer, prompt, model.info.chat)
    if own.start:
        opening = weights[own.start - 1 :, : own.start].sum(dim=1, keepdim=True)
        weights = torch.cat([opening, weights[own.start - 1 :, own.start :]], dim=1)
        texts = "(template)", *texts[own.start :]
    return Attention(texts, tuple(map(tuple, weights.tolist())))


def _spans(columns: Sequence[Column], first: Tokens, second: Tokens) -> list[Sequence[Column]]:
    """The columns that are patched together. Those that differ are merged last of all."""
    spans: list[Sequence[Column]] = [[column] for column in columns]

    def cost(at: int) -> tuple[bool, int]:
        both = [*chain(*spans[at : at + 2])]
        differs = any([first[i] for i in a] != [second[i] for i in b] for a, b in both)
        return differs, len(both)

    while len(spans) > _MOST_COLUMNS:
        at = min(range(len(spans) - 2), key=cost)
        spans[at : at + 2] = [[*spans[at], *spans[at + 1]]]
    return spans


def _copying(span: Sequence[Column], source: Sequence[int], own: Sequence[int]) -> Moves:
    moves = (toward([own[at] for at in b], [source[at] for at in a], 1) for a, b in span)
    return Moves.of(chain(*moves))


def _from_the_first(logits: Tensor) -> Tensor:
    found = logits.log_softmax(dim=-1)
    return divergence(found[:1], found[1:]).cpu()
