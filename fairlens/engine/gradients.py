"""How a function of the logits changes with each neuron's gain."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack

import torch
from torch import Tensor

from fairlens.edits.edit import Edit
from fairlens.engine.likelihood import logits_from
from fairlens.engine.model import Model
from fairlens.engine.packing import Batch
from fairlens.engine.shared_layers import recording, skipping

# It takes logits of shape [slot, vocabulary], and gives values whose sum is differentiated.
Objective = Callable[[Tensor], Tensor]


class Rerun:
    """A batch to run many times, under edits that leave the layers below `lowest` alone.

    Those layers are computed once, and no gradient goes through them.
    """

    def __init__(self, model: Model, batch: Batch, slots: Sequence[int], lowest: int) -> None:
        self._model, self._batch, self._slots, self._lowest = model, batch, list(slots), lowest
        self._layer_inputs: dict[int, object] = {}
        self._unedited_states: Tensor | None = None

    def values(self, edit: Edit, objective: Objective) -> Tensor:
        with self._model.forward_pass([edit], differentiable=True) as hooks:
            return objective(self._logits(edit, hooks))

    def gradients(self, edit: Edit, objective: Objective) -> tuple[Tensor, Tensor]:
        """The values, and each token's part in the derivative of their sum by each gain.

        That is activation × gradient, of shape [token, neuron], from layer `lowest` upward.
        """
        activations: list[Tensor] = []
        scaled: list[Tensor] = []

        def before_gains(_: object, inputs: tuple[Tensor]) -> None:
            activations.append(inputs[0].detach())

        def after_gains(_: object, inputs: tuple[Tensor]) -> None:
            scaled.append(inputs[0].requires_grad_())

        with self._model.forward_pass([edit], differentiable=True) as hooks:
            for glu in self._model.glus[self._lowest :]:
                hooks.enter_context(glu.down.register_forward_pre_hook(before_gains, prepend=True))
                hooks.enter_context(glu.down.register_forward_pre_hook(after_gains))
            values = objective(self._logits(edit, hooks))
            gradients = torch.autograd.grad(values.sum(), scaled)
        parts = [
            (x.float() * g.float()).to(self._model.device)
            for x, g in zip(activations, gradients, strict=True)
        ]
        return values.detach(), torch.cat(parts, dim=-1).flatten(0, 1)

    def unedited_logits(self) -> Tensor:
        """Once the batch has been run without an edit, this costs only the last projection."""
        if self._unedited_states is None:
            return self.values(Edit({}), Tensor.float)
        return logits_from(self._model, self._unedited_states).float()

    def _logits(self, edit: Edit, hooks: ExitStack) -> Tensor:
        model, lowest = self._model, self._lowest
        if lowest in self._layer_inputs:
            hooks.enter_context(skipping(model.layers[:lowest], self._layer_inputs[lowest]))
        elif lowest and model.can_skip:
            hooks.enter_context(recording(model.layers, self._layer_inputs, lowest))

        def narrow(_: object, inputs: tuple[Tensor]) -> Tensor:
            states = inputs[0].flatten(0, 1)[self._slots]
            if not edit:
                self._unedited_states = states.detach()
            return states[None]

        head = model.network.get_output_embeddings()
        hooks.enter_context(head.register_forward_pre_hook(narrow))
        logits: Tensor = model.network(**self._batch.inputs, use_cache=False).logits[0]
        return logits.float()
