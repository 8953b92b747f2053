"""Packing training examples into batches, with the unedited model's predictions for each."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import torch
from torch import Tensor

from fairlens.edits.edit import Edit
from fairlens.engine.batches import Batch, batches
from fairlens.engine.model import Model
from fairlens.engine.predictions import Predictions, likeliest, predicted
from fairlens.measure.margins import require_finite
from fairlens.repairs.lowrank.examples import Terms, TrainingExample
from fairlens.repairs.lowrank.recipe import RepairRecipe


@dataclass(frozen=True)
class TrainingBatch:
    """The examples of one forward pass.

    Attributes:
        slots: The positions in `batch` at which a prediction is needed.
        rows: For each example, the indices of its predictions among the `slots`.
        old: The unedited model's predictions there.
    """

    batch: Batch
    examples: list[TrainingExample]
    slots: list[int]
    rows: list[list[int]]
    old: Predictions

    @cached_property
    def columns(self) -> dict[int, int]:
        return {token: column for column, token in enumerate(self.old.tokens.tolist())}

    def unedited_terms(self, recipe: RepairRecipe) -> Terms:
        """Compute the loss terms of the unedited model, which needs no pass."""
        return self._terms(self.old.logs, recipe)

    def terms(self, model: Model, edit: Edit, recipe: RepairRecipe) -> Terms:
        """Run the batch with `edit`, and compute its loss terms."""
        new = predicted(model, self.batch, self.slots, self.old.tokens, edit)
        return self._terms(require_finite(new, model.info.dtype), recipe)

    def _terms(self, new: Tensor, recipe: RepairRecipe) -> Terms:
        order, sizes = [row for own in self.rows for row in own], [*map(len, self.rows)]
        parts = (each[order].split(sizes) for each in (new, self.old.logs))
        return concatenated(
            example.terms(edited, unedited, self.columns, recipe)
            for example, edited, unedited in zip(self.examples, *parts, strict=True)
        )


class StepBatches:
    """Each step's batches, for edits from layer `lowest` up. They are kept until they are taken."""

    def __init__(
        self, model: Model, examples: Sequence[Sequence[TrainingExample]], lowest: int
    ) -> None:
        self._model, self._examples, self._lowest = model, examples, lowest
        self._made: dict[int, list[TrainingBatch]] = {}

    def __iter__(self) -> Iterator[list[TrainingBatch]]:
        """Look ahead, from the first step on."""
        for step in range(len(self._examples)):
            self._made[step] = self.take(step)
            yield self._made[step]

    def take(self, step: int) -> list[TrainingBatch]:
        return self._made.pop(step, None) or [*self._pack(self._examples[step])]

    def _pack(self, examples: Sequence[TrainingExample]) -> Iterator[TrainingBatch]:
        """Pack examples into batches, and run the unedited model on each."""
        groups = [[*dict.fromkeys(tokens for tokens, _ in example.inputs)] for example in examples]
        for batch in batches(self._model, groups, small=True):
            own, row_of = [examples[at] for at in batch.members], dict[int, int]()
            sequences = chain(*(groups[at] for at in batch.members))
            paths = dict(zip(sequences, chain(*batch.slots), strict=True))
            rows = [
                [
                    row_of.setdefault(slot, len(row_of))
                    for tokens, count in example.inputs
                    for slot in paths[tokens][-count:]
                ]
                for example in own
            ]
            needed = {token for example in own for token in example.tokens}
            old = likeliest(self._model, batch, [*row_of], needed, self._lowest)
            require_finite(old.logs, self._model.info.dtype)
            yield TrainingBatch(batch, own, [*row_of], rows, old)


def concatenated(several: Iterable[Terms]) -> Terms:
    """Concatenate the values of each term, over several examples or batches."""
    found: dict[str, list[Tensor]] = {}
    for terms in several:
        for name, values in terms.items():
            found.setdefault(name, []).append(values)
    return {name: torch.cat(values) for name, values in found.items()}
