"""The reader of how a function of the logits changes with each neuron's gain."""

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


class Rerun:
    """A prepared batch to run many times, under edits that leave the layers below `lowest` alone.

    Those layers are computed once, and no gradient goes through them.
    """

    def __init__(self, model: Model, batch: Batch, slots: Sequence[int], lowest: int) -> None:
        self._model, self._batch, self._slots = model, batch, slots
        layers = (model.anatomy.pieces("mlp.hidden", n) for n in range(lowest, model.info.layers))
        self._spans = {point: span for pieces in layers for point, span in pieces.items()}
        self._neurons, self._lowest = list(self._spans), lowest

    def values(self, edit: Edit, objective: Objective) -> Tensor:
        """For the edit that was run first, this costs only the last projection."""
        return self._run(edit, _Slopes((), self._slots, objective))[0]

    def gradients(self, edit: Edit, objective: Objective) -> tuple[Tensor, Tensor]:
        """The values, and each token's part in the derivative of their sum by each gain.

        That is activation × gradient, of shape [token, neuron], from layer `lowest` upward. Each
        layer has the room of the widest. A chat template's shared_prefix has no part.
        """
        values, parts = self._run(edit, _Slopes(self._neurons, self._slots, objective))
        info = self._model.info
        shape = self._batch.size, info.layers - self._lowest, info.neurons
        whole = torch.zeros(shape, device=self._model.device)
        for (point, span), part in zip(self._spans.items(), parts, strict=True):
            whole[:, point.layer - self._lowest, span.start : span.stop] = self._batch.flat(part)
        return values, whole.flatten(1)

    def _run(self, edit: Edit, reader: "_Slopes") -> tuple[Tensor, list[Tensor]]:
        [done] = run(self._model, [self._batch], reader, [edit], keep=[self._neurons[0], OUTPUT])
        return done.result


class _Slopes(Reader[tuple[Tensor, list[Tensor]]]):
    differentiable = True

    def __init__(self, points: Sequence[Point], slots: Sequence[int], objective: Objective) -> None:
        self.points, self.logits_at, self._objective = points, slots, objective

    def read(self, point: Point, unedited: Tensor, edited: Tensor) -> tuple[Tensor, Tensor]:
        return unedited.detach(), edited.requires_grad_()

    def finish(
        self, readings: list[tuple[Tensor, Tensor]], logits: Iterator[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        values = self._objective(next(logits).float())
        scaled = [edited for _, edited in readings]
        slopes = torch.autograd.grad(values.sum(), scaled) if scaled else ()
        parts = [x.float() * slope.float() for (x, _), slope in zip(readings, slopes, strict=True)]
        return values.detach(), parts
