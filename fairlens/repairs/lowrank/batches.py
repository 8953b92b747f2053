"""Lessons laid out in batches, beside what the unedited model predicts for them."""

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
    """The lessons of one pass. `rows` has each one's places among the `slots`."""

    batch: Batch
    lessons: list[TrainingExample]
    slots: list[int]
    rows: list[list[int]]
    old: Predictions

    @cached_property
    def _columns(self) -> dict[int, int]:
        return {token: column for column, token in enumerate(self.old.tokens.tolist())}

    def unedited(self, recipe: RepairRecipe) -> Terms:
        return self._terms(self.old.logs, recipe)

    def terms(self, model: Model, edit: Edit, recipe: RepairRecipe) -> Terms:
        new = predicted(model, self.batch, self.slots, self.old.tokens, edit)
        return self._terms(require_finite(new, model.info.dtype), recipe)

    def _terms(self, new: Tensor, recipe: RepairRecipe) -> Terms:
        order, sizes = [row for own in self.rows for row in own], [*map(len, self.rows)]
        parts = (each[order].split(sizes) for each in (new, self.old.logs))
        return joined(
            lesson.terms(now, then, self._columns, recipe)
            for lesson, now, then in zip(self.lessons, *parts, strict=True)
        )


def sheets_of(model: Model, lessons: Sequence[TrainingExample]) -> Iterator[TrainingBatch]:
    groups = [[*dict.fromkeys(tokens for tokens, _ in lesson.asked)] for lesson in lessons]
    for batch in batches(model, groups, small=True):
        own, row_of = [lessons[at] for at in batch.members], dict[int, int]()
        rows = [
            [
                row_of.setdefault(slot, len(row_of))
                for tokens, count in lessons[at].asked
                for slot in paths[groups[at].index(tokens)][-count:]
            ]
            for paths, at in zip(batch.slots, batch.members, strict=True)
        ]
        old = likeliest(model, batch, [*row_of], {t for lesson in own for t in lesson.tokens})
        require_finite(old.logs, model.info.dtype)
        yield TrainingBatch(batch, own, [*row_of], rows, old)


def joined(several: Iterable[Terms]) -> Terms:
    found: dict[str, list[Tensor]] = {}
    for terms in several:
        for name, values in terms.items():
            found.setdefault(name, []).append(values)
    return {name: torch.cat(values) for name, values in found.items()}
