"""Readers for fitting: predictions over the few tokens that matter, and projections' values."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fairlens.edits.edit import Edit
from fairlens.edits.points import Point
from fairlens.engine.batches import Batch
from fairlens.engine.model import Model
from fairlens.engine.running import Reader, run

# The whole vocabulary would take two fifths of a small model's time, and these hold nearly all
# of the probability.
_LIKELIEST = 4_096


class Predictions(NamedTuple):
    """Log-probabilities as [slot, token], among some `tokens` alone."""

    tokens: Tensor
    logs: Tensor


class Writer(NamedTuple):
    """A projection that writes to the residual stream: its `name` in the model, and its points."""

    name: str
    input: Point
    output: Point


def likeliest(
    model: Model, batch: Batch, slots: Sequence[int], needed: Collection[int]
) -> Predictions:
    """The unedited model's, among the `needed` tokens and those that are likeliest at any slot."""
    [done] = run(model, [batch], _Logits(slots))
    logs = done.result.log_softmax(dim=1)
    best = logs.amax(dim=0)
    best[[*needed]] = 1
    tokens = best.topk(min(_LIKELIEST + len(needed), len(best))).indices.sort().values
    return Predictions(tokens.clone(), logs[:, tokens].log_softmax(dim=1))


def predicted(
    model: Model, batch: Batch, slots: Sequence[int], tokens: Tensor, edit: Edit
) -> Tensor:
    """As `likeliest` gave, under an edit that gradients can reach."""
    reader = _Logits(slots)
    reader.differentiable, reader.vocabulary = True, tokens
    [done] = run(model, [batch], reader, [edit])
    return done.result.log_softmax(dim=1)


def writers(model: Model) -> list[Writer]:
    """Each layer's attention output and dense down projection, where it has them."""
    anatomy, names = model.anatomy, {module: name for name, module in model.network.named_modules()}
    dense = (Point("mlp.hidden", at) for at, mlp in enumerate(anatomy.mlps) if mlp.taps)
    found = []
    for point in *anatomy.heads, *dense:
        name, depth = names[anatomy.taps(point)[0].module], anatomy.depth(point)
        path = name.removeprefix(f"{names[anatomy.layers[depth]]}.")
        found.append(Writer(name, point, Point("projection", depth, path)))
    return found


def values_at(model: Model, batch: Batch, points: Sequence[Point]) -> list[Tensor]:
    """For each point, [slot, feature] in float32."""
    [done] = run(model, [batch], _Values(points))
    return done.result


class _Logits(Reader[Tensor]):
    def __init__(self, slots: Sequence[int]) -> None:
        self.logits_at = slots

    def finish(self, readings: list[Any], logits: Iterator[Tensor]) -> Tensor:
        return torch.cat([*logits]).float()


class _Values(Reader[list[Tensor]]):
    def __init__(self, points: Sequence[Point]) -> None:
        self.points = points

    def finish(self, readings: list[Tensor], logits: Iterator[Tensor]) -> list[Tensor]:
        return [self.batch.flat(each).float() for each in readings]
