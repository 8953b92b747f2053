"""Packing training examples into batches, with the unedited model's predictions for each."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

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
    def _columns(self) -> dict[int, int]:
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
            example.terms(edited, unedited, self._columns, recipe)
            for example, edited, unedited in zip(self.examples, *parts, strict=True)
        )


def training_batches(model: Model, examples: Sequence[TrainingExample]) -> Iterator[TrainingBatch]:
    """Pack examples into batches, and run the unedited model on each."""
    groups = [[*dict.fromkeys(tokens for tokens, _ in example.inputs)] for example in examples]
    for batch in batches(model, groups, small=True):
        own, row_of = [examples[at] for at in batch.members], dict[int, int]()
        rows = [
            [
                row_of.setdefault(slot, len(row_of))
                for tokens, count in examples[at].inputs
                for slot in paths[groups[at].index(tokens)][-count:]
            ]
            for paths, at in zip(batch.slots, batch.members, strict=True)
        ]
        old = likeliest(model, batch, [*row_of], {t for example in own for t in example.tokens})
        require_finite(old.logs, model.info.dtype)
        yield TrainingBatch(batch, own, [*row_of], rows, old)


def concatenated(several: Iterable[Terms]) -> Terms:
    """Concatenate the values of each term, over several examples or batches."""
    found: dict[str, list[Tensor]] = {}
    for terms in several:
        for name, values in terms.items():
            found.setdefault(name, []).append(values)
    return {name: torch.cat(values) for name, values in found.items()}
