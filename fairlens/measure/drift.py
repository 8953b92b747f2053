"""Drift: how far an edit moves a model's predictions on ordinary text, and its derivatives.

It is the KL divergence from the unedited model's next token, summed over the tokens.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from fairlens.edits.edit import NO_EDIT, Edit
from fairlens.engine.batches import Batch
from fairlens.engine.gradients import Objective, RepeatedBatch
from fairlens.engine.model import Model
from fairlens.engine.running import prepare
from fairlens.measure.margins import require_finite
from fairlens.pairs.tokens import encode


class TextBatch:
    """A batch of `tokens` tokens of text, on which to measure the drift of many edits."""

    def __init__(self, model: Model, batch: Batch, lowest: int) -> None:
        self._slots = [slot for [path] in batch.slots for slot in path]
        self._batch = RepeatedBatch(model, batch, self._slots, lowest)
        self._dtype = model.info.dtype
        self.tokens = len(self._slots)

    def sensitivities(self, generator: torch.Generator) -> Tensor:
        """A [token, neuron] matrix, whose product with its transpose estimates drift's curvature.

        That curvature is the Fisher information, so the labels are drawn from the model itself.
        """
        draws = torch.rand(self.tokens, 1, generator=generator)
        _, terms = self._batch.gradients(NO_EDIT, partial(_sampled_log_probabilities, draws))
        return require_finite(terms[self._slots].cpu(), self._dtype)

    def drift(self, edit: Edit) -> float:
        return float(self._batch.values(edit, self._divergence()))

    def slopes(self, edit: Edit) -> tuple[float, Tensor]:
        """The drift, and its derivative by each gain."""
        drift, terms = self._batch.gradients(edit, self._divergence())
        return float(drift), require_finite(terms.sum(dim=0).cpu(), self._dtype)

    def _divergence(self) -> Objective:
        before = self._batch.values(NO_EDIT, partial(Tensor.log_softmax, dim=-1))
        weights = before.exp()
        return lambda logits: (weights * (before - logits.log_softmax(dim=-1))).sum()


def text_batches(model: Model, passages: Sequence[str], lowest: int) -> Iterator[TextBatch]:
    """Batch the passages, for edits and derivatives in the layers from `lowest` upward."""
    groups = [[encode(model.tokenizer, text)[: model.max_tokens]] for text in passages]
    for batch in prepare(model, groups, differentiable=True):
        yield TextBatch(model, batch, lowest)


def _sampled_log_probabilities(draws: Tensor, logits: Tensor) -> Tensor:
    log_probabilities = logits.log_softmax(dim=-1)
    cumulative = log_probabilities.detach().exp().cumsum(dim=-1)
    labels = torch.searchsorted(cumulative, draws.to(logits.device) * cumulative[:, -1:])
    return log_probabilities.gather(1, labels.clamp(max=logits.shape[1] - 1))
