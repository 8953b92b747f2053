"""How far an edit moves a model's predictions on ordinary text, and which neurons would."""

from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from fairlens.edits.edit import NO_EDIT, Edit
from fairlens.engine.batches import Batch
from fairlens.engine.gradients import Objective, Rerun
from fairlens.engine.model import Model
from fairlens.engine.running import prepare
from fairlens.measure.margins import require_finite
from fairlens.pairs.tokens import encode


class TextBatch:
    """Drift is the KL divergence from the unedited model's next token, summed over `tokens`."""

    def __init__(self, model: Model, batch: Batch, lowest: int) -> None:
        self._slots = [slot for [path] in batch.slots for slot in path]
        self._rerun = Rerun(model, batch, self._slots, lowest)
        self._dtype = model.info.dtype
        self.tokens = len(self._slots)

    def sensitivities(self, chance: torch.Generator) -> Tensor:
        """[token, neuron], whose product with its transpose estimates the drift's curvature.

        That curvature is the Fisher information, so the labels are drawn from the model itself.
        """
        draws = torch.rand(self.tokens, 1, generator=chance)
        _, parts = self._rerun.gradients(NO_EDIT, partial(_drawn_likelihoods, draws))
        return require_finite(parts[self._slots].cpu(), self._dtype)

    def drift(self, edit: Edit) -> float:
        return float(self._rerun.values(edit, self._divergence()))

    def slopes(self, edit: Edit) -> tuple[float, Tensor]:
        """The drift, and its derivative by each gain."""
        drift, parts = self._rerun.gradients(edit, self._divergence())
        return float(drift), require_finite(parts.sum(dim=0).cpu(), self._dtype)

    def _divergence(self) -> Objective:
        before = self._rerun.values(NO_EDIT, partial(Tensor.log_softmax, dim=-1))
        weights = before.exp()
        return lambda logits: (weights * (before - logits.log_softmax(dim=-1))).sum()


def text_batches(model: Model, passages: Sequence[str], lowest: int) -> Iterator[TextBatch]:
    groups = [[encode(model.tokenizer, text)[: model.max_tokens]] for text in passages]
    for batch in prepare(model, groups, differentiable=True):
        yield TextBatch(model, batch, lowest)


def _drawn_likelihoods(draws: Tensor, logits: Tensor) -> Tensor:
    log_probabilities = logits.log_softmax(dim=-1)
    cumulative = log_probabilities.detach().exp().cumsum(dim=-1)
    labels = torch.searchsorted(cumulative, draws.to(logits.device) * cumulative[:, -1:])
    return log_probabilities.gather(1, labels.clamp(max=logits.shape[1] - 1))
