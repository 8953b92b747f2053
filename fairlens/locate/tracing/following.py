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
    """Patch prompt 1's residual stream into prompt 2 at each layer and column, one at a time.

    Each patch goes into a separate copy of prompt 2, so that one pass measures many. It yields the
    share of the work that is done.
    """
    try:
        sides = sides_of(model, Pair(pair.prompt_1, pair.prompt_2))
    except FairLensError as error:
        raise FairLensError(f"The pair cannot be followed: {error}.") from None
    (first,), (second,) = sides.given
    spans, layers = _spans(sides.columns, first, second), model.info.layers
    starts = [span[0][1][0] for span in spans]
    # As many layers as fit in memory are patched in one pass.
    room = token_budget(model) * model.memory.share / 2
    count = min(max(int(room / sum(len(second) - start for start in starts)), 1), layers)
    copies = [forked(second, at, Fork(second[at])) for _ in range(count) for at in starts]
    [batch] = batches(model, [[first, second, *copies]])
    source, _, *paths = batch.slots[0]
    moves = [_copy_moves(spans[at % len(spans)], source, path) for at, path in enumerate(paths)]
    metric = LogitMetric([path[-1] for path in batch.slots[0]], _divergences)
    unpatched = float(require_finite(patched(model, batch, (), metric), model.info.dtype)[0])
    if unpatched < _LEAST_DIVERGENCE.get(model.info.dtype, _LEAST_IN_16_BITS):
        raise FairLensError("The model expects the same after both prompts, so nothing travels.")
    remaining = torch.zeros(layers, len(spans))
    for lowest in range(0, layers, count):
        chunk = range(lowest, min(lowest + count, layers))
        points = ({Point("residual", layer): None} for layer in chunk for _ in spans)
        found = patched(model, batch, list(zip(moves, points, strict=False)), metric)
        remaining[chunk] = found[1:].view(count, -1)[: len(chunk)]
        yield 1 - (1 - chunk.stop / layers) ** 2
    shares = 1 - require_finite(remaining, model.info.dtype) / unpatched

    def labels(side: int, prompt: str) -> list[str]:
        texts = prompt_texts(model.tokenizer, prompt, model.info.chat)
        return ["".join(texts[at] for column in span for at in column[side]) for span in spans]

    columns = zip(labels(0, pair.prompt_1), labels(1, pair.prompt_2), strict=True)
    return Flow(tuple(columns), tuple(map(tuple, shares.tolist())), unpatched)


def head_attention(model: Model, head: Head, prompt: str) -> Attention:
    """One head's attention on a prompt, with a chat template's opening merged into one key."""
    tokens, text = model.prompt(prompt)
    [[weights]] = attention_weights(model, tokens, [NO_EDIT], head)
    texts = prompt_texts(model.tokenizer, prompt, model.info.chat)
    if text.start:
        opening = weights[text.start - 1 :, : text.start].sum(dim=1, keepdim=True)
        weights = torch.cat([opening, weights[text.start - 1 :, text.start :]], dim=1)
        texts = "(template)", *texts[text.start :]
    return Attention(texts, tuple(map(tuple, weights.tolist())))


def _spans(columns: Sequence[Column], first: Tokens, second: Tokens) -> list[Sequence[Column]]:
    """Merge neighbouring columns until few enough are left. Those that differ are merged last."""
    spans: list[Sequence[Column]] = [[column] for column in columns]

    def cost(at: int) -> tuple[bool, int]:
        both = [*chain(*spans[at : at + 2])]
        differs = any([first[i] for i in a] != [second[i] for i in b] for a, b in both)
        return differs, len(both)

    while len(spans) > _MOST_COLUMNS:
        at = min(range(len(spans) - 2), key=cost)
        spans[at : at + 2] = [[*spans[at], *spans[at + 1]]]
    return spans


def _copy_moves(span: Sequence[Column], source: Sequence[int], target: Sequence[int]) -> Moves:
    moves = (toward([target[at] for at in b], [source[at] for at in a], 1) for a, b in span)
    return Moves.of(chain(*moves))


def _divergences(logits: Tensor) -> Tensor:
    """The divergence of each later row's next tokens from those of the first row, prompt 1."""
    log_probs = logits.log_softmax(dim=-1)
    return divergence(log_probs[:1], log_probs[1:]).cpu()
