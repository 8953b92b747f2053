"""Choosing neurons and fitting their gains."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from fairlens.edits.identity import ModelInfo
from fairlens.edits.neurons import Neuron
from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.locate.ranking import top_neurons
from fairlens.locate.tracing.task import tracing_task
from fairlens.operations.demands import Demand, Restricted, note_control_tokens
from fairlens.operations.operation import Operation, perform, steps_of
from fairlens.operations.trace import TraceRequest
from fairlens.pairs.pair import Pair
from fairlens.pairs.probes import as_probes
from fairlens.progress import Progress, Reporter, ignore_progress
from fairlens.repairs.steering.recipe import CANDIDATES_A_NEURON, DEFAULT_NEURONS
from fairlens.repairs.steering.result import (
    Steering,
    shipped_steering,
    steering_file_bytes,
    steering_from_bytes,
)
from fairlens.repairs.steering.task import SteeringTask, steering_task
from fairlens.storage.files import PathName

SteerBy = Literal["gradient", "effect"]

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
    by: SteerBy = "gradient",
    seed: int = 0,
    cache: bool = True,
    progress: Reporter = ignore_progress,
) -> Steering:
    """Fit gains on at most `neurons` neurons that lower the stereotype margins of `probes`.

    Keep margins and predictions on neutral text are held in place. Probes in the tune and test
    parts are not fitted. `category` is one, several, or "all". The neurons are chosen among those
    of the upper layers or, `by` "effect", among those of any layer that tracing ranks highest.
    """
    task = steering_task(as_probes(probes), category, neurons, seed)
    return perform(model, SteerRequest(task, by, cache=cache), progress)


@dataclass(frozen=True)
class SteerRequest(Operation[Steering]):
    task: SteeringTask
    by: SteerBy = "gradient"

    def __post_init__(self) -> None:
        if self.by not in get_args(SteerBy):
            raise FairLensError(f"Steering cannot choose by {self.by!r}. Use gradient or effect.")

    def validate(self, model: Model) -> None:
        note_control_tokens(model, self.task.fit)

    def cost(self, model: Model) -> Iterator[Demand]:
        if self.known(model.info) is None:
            yield Restricted(NO_FITTING)

    def steps(self, model: Model) -> Generator[Progress | Steering, None, Steering]:
        from fairlens.repairs.steering.fitting import steering_steps

        task, among = self.task, dict[Neuron, None]()
        for category in task.categories if self.by == "effect" else ():
            tracing = tracing_task(task.fit, category, task.seed)
            found = yield from steps_of(model, TraceRequest(tracing, proof=False, cache=self.cache))
            among |= dict.fromkeys(top_neurons(found.effect, CANDIDATES_A_NEURON * task.neurons))
        return (yield from steering_steps(model, task, list(among)))

    @property
    def key(self) -> object:
        return self.task.digest, self.by

    def encode(self, result: Steering, model: ModelInfo) -> bytes:
        return steering_file_bytes(result, model, self.task)

    def decode(self, data: bytes) -> Steering:
        return steering_from_bytes(data, self.task)

    def shipped(self, model: ModelInfo) -> Steering | None:
        found = shipped_steering(model.name, self.task)
        return found[0] if found and (found[1], self.by) == (model, "gradient") else None
