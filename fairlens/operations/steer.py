"""Asking for signed scores, and for a fit."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fairlens.edits.identity import ModelInfo
from fairlens.errors import FairLensError
from fairlens.jobs.limits import Limits, require_at_most, require_short_probes
from fairlens.locate.signed import SignedScores, keep_signed, known_signed
from fairlens.pairs.pair import Pair
from fairlens.progress import Progress
from fairlens.repairs.steering.result import Steering, keep_steering, known_steering
from fairlens.repairs.steering.task import SteeringTask

if TYPE_CHECKING:
    from fairlens.engine.model import Model

NO_FITTING = (
    "This server fits nothing new, since a fit holds the model for minutes. Run FairLens "
    "yourself to fit."
)


@dataclass(frozen=True)
class SignedRequest:
    probes: tuple[Pair, ...]

    def admit(self, model: Model, limits: Limits) -> None:
        require_at_most(len(self.probes), limits.pairs, "probes")
        require_short_probes(self.probes, model.tokenizer, limits)

    def known(self, model: ModelInfo) -> SignedScores | None:
        return known_signed(model, self.probes)

    def steps(self, model: Model) -> Iterator[Progress | SignedScores]:
        from fairlens.locate.attribution import signed_steps

        yield (yield from signed_steps(model, self.probes))

    def keep(self, model: ModelInfo, result: SignedScores) -> None:
        keep_signed(result)


@dataclass(frozen=True)
class SteerRequest:
    """Its results before the last are unfinished."""

    task: SteeringTask

    def admit(self, model: Model, limits: Limits) -> None:
        if limits.public and self.known(model.info) is None:
            raise FairLensError(NO_FITTING)

    def known(self, model: ModelInfo) -> Steering | None:
        return known_steering(model, self.task)

    def steps(self, model: Model) -> Iterator[Progress | Steering]:
        from fairlens.repairs.steering.fitting import steering_steps

        yield (yield from steering_steps(model, self.task))

    def keep(self, model: ModelInfo, result: Steering) -> None:
        keep_steering(model, self.task, result)
