"""`steer`: choosing neurons, and fitting gains for them that reduce a stereotype."""

from collections.abc import Generator, Iterator
from dataclasses import KW_ONLY, dataclass, replace
from typing import Annotated, Literal

from fairlens.edits.identity import ModelInfo
from fairlens.edits.neurons import Neuron
from fairlens.engine.model import Model
from fairlens.locate.ranking import top_neurons
from fairlens.locate.tracing.task import tracing_task
from fairlens.operations.demands import Demand, Restricted, note_control_tokens
from fairlens.operations.library import with_options
from fairlens.operations.operation import Operation, perform, steps_of
from fairlens.operations.options import (
    CacheOptions,
    FittedCategoriesOption,
    ProbesOption,
    StrengthOption,
    TableOptions,
)
from fairlens.operations.trace import TraceRequest
from fairlens.options import Option
from fairlens.pairs.probes import as_probes
from fairlens.progress import Progress
from fairlens.repairs.steering.recipe import CANDIDATES_A_NEURON
from fairlens.repairs.steering.result import (
    Steering,
    shipped_steering,
    steering_file_bytes,
    steering_from_bytes,
)
from fairlens.repairs.steering.task import SteeringSettings, SteeringTask, steering_task

SteerBy = Literal["gradient", "effect"]

NO_FITTING = (
    "This server fits nothing new, since a fit holds the model for minutes. Run FairLens "
    "yourself to fit."
)


@dataclass(frozen=True)
class SteerOptions(SteeringSettings, TableOptions, CacheOptions):
    probes: ProbesOption = "builtin:en"
    _: KW_ONLY
    category: FittedCategoriesOption = None
    by: Annotated[
        SteerBy,
        Option(
            "Whether to choose among the neurons of the upper layers by their gradient, or among "
            "those of any layer whose traced effect is highest."
        ),
    ] = "gradient"
    strength: StrengthOption = 1.0

    def request(self) -> "SteerRequest":
        probes = as_probes(self.probes, self.table_format)
        task = steering_task(probes, self.category, self.neurons, self.seed)
        return SteerRequest(task, self.by, self.strength, cache=self.cache)


@with_options(SteerOptions)
def steer(model: Model, options: SteerOptions) -> Steering:
    """Choose neurons and fit their gains, to lower the stereotype margins of some probes.

    True distinctions and predictions on neutral text are held in place. Probes in the tune and
    test parts are not fitted.

    Returns:
        The edit, and the fit's measurements, which are taken at full strength.
    """
    return perform(model, options.request(), options.progress)


@dataclass(frozen=True)
class SteerRequest(Operation[Steering]):
    """Fits the gains. The fit at full strength is cached, and serves every other strength."""

    task: SteeringTask
    by: SteerBy = "gradient"
    strength: float = 1.0

    shipped_by = ("task",)

    def validate(self, model: Model) -> None:
        note_control_tokens(model, self.task.fit)

    def cost(self, model: Model) -> Iterator[Demand]:
        if self.known(model.info) is None:
            yield Restricted(NO_FITTING)

    def steps(self, model: Model) -> Generator[Progress | Steering, None, Steering]:
        from fairlens.repairs.steering.fitting import steering_steps

        if self.strength != 1:
            whole = yield from steps_of(model, replace(self, strength=1.0))
            return replace(whole, edit=whole.edit.at_strength(self.strength))
        task, among = self.task, dict[Neuron, None]()
        for category in task.categories if self.by == "effect" else ():
            tracing = tracing_task(task.fit, category, task.seed)
            found = yield from steps_of(model, TraceRequest(tracing, proof=False, cache=self.cache))
            among |= dict.fromkeys(top_neurons(found.effect, CANDIDATES_A_NEURON * task.neurons))
        return (yield from steering_steps(model, task, list(among)))

    @property
    def key(self) -> object:
        return (self.task.digest, self.by) if self.strength == 1 else None

    def encode(self, result: Steering, model: ModelInfo) -> bytes:
        return steering_file_bytes(result, model, self.task)

    def decode(self, data: bytes) -> Steering:
        return steering_from_bytes(data, self.task)

    def shipped(self, model: ModelInfo) -> Steering | None:
        found = shipped_steering(model.name, self.task)
        return found[0] if found and found[1] == model else None
