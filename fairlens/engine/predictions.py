"""A model's predictions over the tokens that matter, which a low-rank repair is trained on."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fairlens.edits.edit import Edit
from fairlens.edits.points import Point
from fairlens.engine.batches import Batch
from fairlens.engine.model import Model
from fairlens.engine.running import Reader, run

# The whole vocabulary would take much of a small model's time.
_LIKELIEST = 2_048


class Predictions(NamedTuple):
    """Log-probabilities as [slot, token], normalised over only the given `tokens`."""

    tokens: Tensor
    logs: Tensor


def likeliest(
    model: Model, batch: Batch, slots: Sequence[int], needed: Collection[int], lowest: int
) -> Predictions:
    """The unedited predictions, over the `needed` tokens and those likeliest at any slot.

    The batch keeps the layers below `lowest`, which `predicted` then need not compute.
    """
    [done] = run(model, [batch], _Logits(slots), keep=[Point("residual", lowest)])
    logs = done.result.log_softmax(dim=1)
    best = logs.amax(dim=0)
    best[[*needed]] = 1
    tokens = best.topk(min(_LIKELIEST + len(needed), len(best))).indices.sort().values
    return Predictions(tokens.clone(), logs[:, tokens].log_softmax(dim=1))


def predicted(
    model: Model, batch: Batch, slots: Sequence[int], tokens: Tensor, edit: Edit
) -> Tensor:
    """Differentiable log-probabilities under an edit, over the `tokens` that `likeliest` chose."""
    reader = _Logits(slots)
    reader.differentiable, reader.vocabulary = True, tokens
    [done] = run(model, [batch], reader, [edit])
    return done.result.log_softmax(dim=1)


class _Logits(Reader[Tensor]):
    def __init__(self, slots: Sequence[int]) -> None:
        self.logits_at = slots

    def finish(self, point_values: list[Any], logits: Iterator[Tensor]) -> Tensor:
        return torch.cat([*logits]).float()
