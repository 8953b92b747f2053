"""Asking for an MQAR adapter to be trained, and for a look at what one does."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from fairlens.edits.edit import as_edit, require_applicable
from fairlens.errors import FairLensError
from fairlens.jobs.limits import Limits
from fairlens.operations.score import Uncached
from fairlens.pairs.tokens import encode
from fairlens.progress import Progress, reporting
from fairlens.repairs.mqar.files import require_room_for_adapter
from fairlens.repairs.mqar.part import MqarAdapter
from fairlens.repairs.mqar.recovered import AttentionMaps, Reading, Recovery
from fairlens.repairs.mqar.task import TrainingTask

if TYPE_CHECKING:
    from fairlens.engine.model import Model

NO_TRAINING = (
    "This server trains and loads no adapters, and offers only its host's. Run FairLens yourself "
    "for those."
)

_PROBED_TOKENS = 5_000
_MAPPED_TOKENS = 48


@dataclass(frozen=True)
class TrainRequest(Uncached):
    """The adapter is saved as the last step, so that a page that closes then loses nothing."""

    task: TrainingTask
    folder: Path

    def admit(self, model: Model, limits: Limits) -> None:
        if limits.public:
            raise FairLensError(NO_TRAINING)
        require_room_for_adapter(self.folder, overwrite=False)

    def steps(self, model: Model) -> Iterator[Progress | MqarAdapter]:
        from fairlens.repairs.mqar.training import training_steps

        adapter = yield from training_steps(model, self.task)
        adapter.save(self.folder)
        yield adapter


@dataclass(frozen=True)
class RecoveryRequest(Uncached):
    """Its steps cache each side themselves."""

    adapter: MqarAdapter

    def admit(self, model: Model, limits: Limits) -> None:
        require_applicable(as_edit(self.adapter), model.info)

    def steps(self, model: Model) -> Iterator[Progress | tuple[Recovery, ...]]:
        from fairlens.repairs.mqar.recovery import reading_steps, sentence_lines

        words, sides = self.adapter._words, list[list[Reading]]()
        lines = sentence_lines(model, words, _PROBED_TOKENS, seed=0)
        for adapter in None, self.adapter:
            steps = reading_steps(model, adapter, words, lines, seed=0)
            found = yield from reporting(
                steps, lambda share: Progress("Training probes", (len(sides) + share) / 2)
            )
            sides.append(found)
        if not sides[0]:
            raise FairLensError("The adapter's words give too few sentences to train a probe on.")
        yield tuple(map(Recovery, *sides))


@dataclass(frozen=True)
class AttentionRequest(Uncached):
    adapter: MqarAdapter
    prompts: tuple[str, str]

    def admit(self, model: Model, limits: Limits) -> None:
        require_applicable(as_edit(self.adapter), model.info)
        if (length := max(len(encode(model.tokenizer, p)) for p in self.prompts)) > _MAPPED_TOKENS:
            raise FairLensError(
                f"A prompt has {length:,} tokens, and a map shows up to {_MAPPED_TOKENS}. Shorten "
                "the pair on Explore."
            )

    def steps(self, model: Model) -> Iterator[AttentionMaps]:
        from fairlens.repairs.mqar.attention_maps import attention_maps

        yield attention_maps(model, self.adapter, self.prompts)
