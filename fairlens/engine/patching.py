"""Activation patching: moving values between tokens, and estimating its effect from gradients.

A unit is a neuron or an attention head, and a slot is a token's index in its batch.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fairlens.edits.neurons import Head, Neuron
from fairlens.edits.points import Point
from fairlens.engine.batches import Batch
from fairlens.engine.model import Model
from fairlens.engine.running import Reader, run

# The features to patch at each point. None stands for all.
Features = Mapping[Point, Tensor | None]


class Moves(NamedTuple):
    """A patch as a sparse sum: each target slot gains its weight times its source slot's value."""

    targets: Tensor
    sources: Tensor
    weights: Tensor

    @classmethod
    def of(cls, terms: Iterable[tuple[int, int, float]]) -> "Moves":
        """Make the moves from (target, source, weight) terms."""
        columns = torch.tensor(list(terms), dtype=torch.float64).view(-1, 3).T
        return cls(columns[0].long(), columns[1].long(), columns[2].float())

    def shifts(self, values: Tensor) -> Tensor:
        """What the moves add to values of shape [slot, feature], in float32."""
        targets, sources, weights = (each.to(values.device) for each in self)
        moved = values[sources].float() * weights[:, None]
        return moved.new_zeros(values.shape).index_add_(0, targets, moved)


class LogitMetric(NamedTuple):
    """What is measured: the function `of` the logits at some `slots`, given as [slot, token]."""

    slots: Sequence[int]
    of: Callable[[Tensor], Tensor]


class Estimates(NamedTuple):
    """A metric's `values`, and the estimated fall in their sum if one unit alone were patched.

    `neurons` is [layer, neuron] and `heads` is [layer, head], with 0 where there is no such unit.
    """

    values: Tensor
    neurons: Tensor
    heads: Tensor


def features_of(model: Model, units: Iterable[Neuron | Head]) -> Features:
    """The points at which the units lie, and their features there."""
    anatomy, found = model.anatomy, dict[Point, list[int]]()
    attention_in = {anatomy.depth(point): point for point in anatomy.heads}
    for unit in units:
        if isinstance(unit, Head):
            size = anatomy.heads[point := attention_in[unit.layer]]
            found.setdefault(point, []).extend(range(unit.head * size, (unit.head + 1) * size))
        else:
            for point, span in anatomy.pieces("mlp.hidden", unit.layer).items():
                if unit.neuron in span:
                    found.setdefault(point, []).append(unit.neuron - span.start)
    return {point: torch.tensor(features) for point, features in found.items()}


def patched(
    model: Model, batch: Batch, patches: Sequence[tuple[Moves, Features]], metric: LogitMetric
) -> Tensor:
    """The metric with all the patches made. They must be on tokens that do not see each other.

    The batch keeps its unpatched layers, so that a pass starts at the lowest one that it patches.
    """
    layers = [Point("residual", layer) for layer in range(model.info.layers)]
    if patches and not batch.lower_layers and model.shares_layers:
        patched(model, batch, (), metric)
    [done] = run(model, [batch], _Patching(patches, metric), keep=layers)
    return done.result


def estimated(model: Model, batch: Batch, moves: Moves, metric: LogitMetric) -> Estimates:
    """Attribution patching: each unit's shift times the metric's gradient, in one backward pass."""
    [done] = run(model, [batch], _AttributionPatching(model, moves, metric))
    return done.result


class _Patching(Reader[Tensor]):
    in_float32 = True

    def __init__(self, patches: Sequence[tuple[Moves, Features]], metric: LogitMetric) -> None:
        self._at: dict[Point, list[tuple[Moves, Tensor | None]]] = {}
        for moves, features in patches:
            for point, chosen in features.items():
                self._at.setdefault(point, []).append((moves, chosen))
        self.points, self.logits_at, self._metric = list(self._at), metric.slots, metric

    def patch(self, point: Point, values: Tensor) -> Tensor:
        flat = self.batch.flat(values).clone()
        for moves, chosen in self._at[point]:
            own = slice(None) if chosen is None else chosen.to(flat.device)
            flat[:, own] = (flat[:, own] + moves.shifts(flat[:, own])).to(flat.dtype)
        return flat.view(values.shape)

    def read(self, point: Point, unedited: Tensor, edited: Tensor) -> None:
        return None

    def finish(self, point_values: list[Any], logits: Iterator[Tensor]) -> Tensor:
        return self._metric.of(torch.cat([*logits]).float())


class _AttributionPatching(Reader[Estimates]):
    differentiable = True

    def __init__(self, model: Model, moves: Moves, metric: LogitMetric) -> None:
        self._spans = model.anatomy.pieces_from("mlp.hidden")
        self.points, self.logits_at = [*self._spans, *model.anatomy.heads], metric.slots
        self._model, self._moves, self._metric = model, moves, metric

    def read(self, point: Point, unedited: Tensor, edited: Tensor) -> Tensor:
        return edited.requires_grad_()

    def finish(self, point_values: list[Tensor], logits: Iterator[Tensor]) -> Estimates:
        anatomy, info, flat = self._model.anatomy, self._model.info, self.batch.flat
        values = self._metric.of(next(logits).float())
        gradients = torch.autograd.grad(values.sum(), point_values, materialize_grads=True)
        neurons = torch.zeros(info.layers, info.neurons)
        heads = torch.zeros(info.layers, anatomy.head_count)
        for point, activation, gradient in zip(self.points, point_values, gradients, strict=True):
            shifts = self._moves.shifts(flat(activation.detach()))
            falls = -(shifts * flat(gradient)).sum(dim=0).cpu()
            if span := self._spans.get(point):
                neurons[point.layer, span.start : span.stop] = falls
            else:
                heads[anatomy.depth(point)] = falls.view(anatomy.head_count, -1).sum(dim=1)
        return Estimates(values.detach(), neurons, heads)
