"""Choosing neurons and fitting their gains."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass

from fairlens.edits.identity import ModelInfo
from fairlens.engine.model import Model
from fairlens.operations.demands import Demand, Restricted
from fairlens.operations.operation import Operation, perform
from fairlens.pairs.pair import Pair
from fairlens.pairs.probes import as_probes
from fairlens.progress import Progress, Reporter, ignore_progress
from fairlens.repairs.steering.recipe import DEFAULT_NEURONS
from fairlens.repairs.steering.result import (
    Steering,
    shipped_steering,
    steering_file_bytes,
    steering_from_bytes,
)
from fairlens.repairs.steering.task import SteeringTask, steering_task
from fairlens.storage.files import PathName

NO_FITTING = (
    "This server fits nothing new, since a fit holds the model for minutes. Run FairLens "
    "yourself to fit."
)


def steer(
    model: Model,
    probes: Sequence[Pair] | PathName = "builtin:en",
    *,
    category: str | Sequence[str] | None = None,
    neurons: int = DEFAULT_NEURONS,
    seed: int = 0,
    cache: bool = True,
    progress: Reporter = ignore_progress,
) -> Steering:
    """Fit gains on at most `neurons` neurons that lower the stereotype margins of `probes`.

    Keep margins and predictions on neutral text are held in place. Probes in the tune and test
    parts are not fitted. `category` is one, several, or "all".
    """
    task = steering_task(as_probes(probes), category, neurons, seed)
    return perform(model, SteerRequest(task, cache=cache), progress)


@dataclass(frozen=True)
class SteerRequest(Operation[Steering]):
    task: SteeringTask

    def cost(self, model: Model) -> Iterator[Demand]:
        if self.known(model.info) is None:
            yield Restricted(NO_FITTING)

    def steps(self, model: Model) -> Generator[Progress | Steering, None, Steering]:
        from fairlens.repairs.steering.fitting import steering_steps

        return steering_steps(model, self.task)

    @property
    def key(self) -> object:
        return self.task.digest

    def encode(self, result: Steering, model: ModelInfo) -> bytes:
        return steering_file_bytes(result, model, self.task)

    def decode(self, data: bytes) -> Steering:
        return steering_from_bytes(data, self.task)

    def shipped(self, model: ModelInfo) -> Steering | None:
        found = shipped_steering(model.name, self.task)
        return found[0] if found and found[1] == model else None
