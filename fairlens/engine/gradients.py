"""Derivatives of a function of the logits with respect to each neuron's gain.

A gain is the factor by which an edit multiplies a neuron's activation.
"""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from fairlens.edits.edit import Edit
from fairlens.edits.points import OUTPUT, Point
from fairlens.engine.batches import Batch
from fairlens.engine.model import Model
from fairlens.engine.running import Reader, run

# It takes logits of shape [slot, vocabulary], and gives values whose sum is differentiated.
Objective = Callable[[Tensor], Tensor]


class RepeatedBatch:
    """A prepared batch to run many times, under edits that leave the layers below `lowest` alone.

    Those layers are computed once, and no gradient goes through them.
    """

    def __init__(self, model: Model, batch: Batch, slots: Sequence[int], lowest: int) -> None:
        self._model, self._batch, self._slots = model, batch, slots
        self._spans = model.anatomy.pieces_from("mlp.hidden", lowest)
        self._neurons, self._lowest = list(self._spans), lowest

    def values(self, edit: Edit, objective: Objective) -> Tensor:
        """The objective's values. For the edit that was run first, only the head is computed."""
        return self._run(edit, _GainGradients((), self._slots, objective))[0]

    def gradients(self, edit: Edit, objective: Objective) -> tuple[Tensor, Tensor]:
        """The objective's values, and each token's term in their sum's derivative by each gain.

        A term is activation × gradient. They are [token, neuron], from layer `lowest` upward, with
        each layer as wide as the widest. A chat template's shared prefix has no terms.
        """
        values, terms = self._run(edit, _GainGradients(self._neurons, self._slots, objective))
        info = self._model.info
        shape = self._batch.size, info.layers - self._lowest, info.neurons
        whole = torch.zeros(shape, device=self._model.device)
        for (point, span), term in zip(self._spans.items(), terms, strict=True):
            whole[:, point.layer - self._lowest, span.start : span.stop] = self._batch.flat(term)
        return values, whole.flatten(1)

    def _run(self, edit: Edit, reader: "_GainGradients") -> tuple[Tensor, list[Tensor]]:
        [done] = run(self._model, [self._batch], reader, [edit], keep=[self._neurons[0], OUTPUT])
        return done.result


class _GainGradients(Reader[tuple[Tensor, list[Tensor]]]):
    differentiable = True

    def __init__(self, points: Sequence[Point], slots: Sequence[int], objective: Objective) -> None:
        self.points, self.logits_at, self._objective = points, slots, objective

    def read(self, point: Point, unedited: Tensor, edited: Tensor) -> tuple[Tensor, Tensor]:
        return unedited.detach(), edited.requires_grad_()

    def finish(
        self, point_values: list[tuple[Tensor, Tensor]], logits: Iterator[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        values = self._objective(next(logits).float())
        scaled = [edited for _, edited in point_values]
        gradients = torch.autograd.grad(values.sum(), scaled) if scaled else ()
        pairs = zip(point_values, gradients, strict=True)
        return values.detach(), [x.float() * gradient.float() for (x, _), gradient in pairs]
