"""The ways to reduce a stereotype. The audit, the page and the benchmarks all read `METHODS`."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass

from fairlens.auditing.method import FittedEdit, MethodInputs, RepairMethod
from fairlens.auditing.scope import AuditScope, AuditSettings
from fairlens.edits.edit import Edit
from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.operations.demands import Demand, Restricted
from fairlens.operations.operation import Operation, steps_of
from fairlens.operations.repair import FitRequest, timed_only
from fairlens.operations.score import ScoreRequest
from fairlens.operations.steer import NO_FITTING, SteerRequest
from fairlens.progress import Progress
from fairlens.repairs.lowrank.task import pairs_task
from fairlens.repairs.steering.task import steering_task
from fairlens.wording import counted

_HELD = "while true distinctions and ordinary text are held in place"


class ZeroingMethod(RepairMethod):
    name, title, phrase = "zeroing", "Zeroing", "zeroing"
    colour, marker, is_exact = "#c98a00", "square", True
    gist = "neurons switched off"

    def summary(self, scope: AuditScope) -> str:
        return f"{counted(scope.settings.top, 'neuron')} switched off"

    def explanation(self, settings: AuditSettings) -> str:
        top = counted(settings.top, "neuron")
        chosen = (
            f"As in Martra's “Fairness Pruning”, the {top} with the highest are switched off. "
            "Stability is the share of resampled sets of pairs in which a neuron stays among them."
            if settings.zero_by == "bias"
            else f"This audit did not rank by that, but switched off the {top} with the highest "
            "effect."
        )
        return (
            "A neuron's BiasScore is how far its mean activation moves between the prompts of a "
            f"pair. {chosen}"
        )

    def fit(self, model: Model, inputs: MethodInputs) -> Generator[Progress, None, FittedEdit]:
        yield Progress("Ranking the neurons")
        settings = inputs.scope.settings
        top = inputs.scores.top(settings.top, inputs.category, by=settings.zero_by)
        return FittedEdit(Edit.zero(top))


class SteeringMethod(RepairMethod):
    name, title, phrase = "steering", "Steering", "steering"
    colour, marker = "#3b82f6", "triangle-up"
    gist = "neurons turned up or down"

    def explanation(self, settings: AuditSettings) -> str:
        return (
            f"FairLens's own method. Up to {counted(settings.neurons, 'neuron')} get gains that "
            f"are fitted to lower the margins of some tests, {_HELD}."
        )

    def fit(self, model: Model, inputs: MethodInputs) -> Generator[Progress, None, FittedEdit]:
        if not (probes := inputs.scope.probes_of(inputs.category)):
            raise FairLensError("Steering is fitted to continuations, and these pairs have none.")
        settings = inputs.scope.settings
        task = steering_task(probes, None, settings.neurons, settings.seed)
        steering = yield from steps_of(model, SteerRequest(task, cache=inputs.cache))
        return FittedEdit(steering.edit, steering.notes)


class LowRankMethod(RepairMethod):
    name, title, phrase = "repair", "Low-rank repair", "the low-rank repair"
    colour, gist = "#14958a", "a small trained addition"

    def is_audited(self, settings: AuditSettings) -> bool:
        return settings.repair

    def explanation(self, settings: AuditSettings) -> str:
        return (
            f"A LoRA of rank {settings.repair_settings.rank}, fitted for "
            f"{counted(settings.repair_steps, 'step')} so that the model goes on alike after "
            f"either prompt of a pair, {_HELD}. Its controls are updates of the same size in "
            "random directions."
        )

    def fit(self, model: Model, inputs: MethodInputs) -> Generator[Progress, None, FittedEdit]:
        from fairlens.repairs.lowrank.sampling import probe_steps

        scope, category, _, cache = inputs
        task = pairs_task(scope.to_repair(category), [category], scope.settings.repair_settings)
        judges = None
        if not scope.has_stereotypes(category):
            # Before the fit, which is not worth its minutes if nothing can judge it.
            judges = yield from timed_only(probe_steps(model, task, cache=cache))
        fit = yield from timed_only(steps_of(model, FitRequest(task, cache=cache)))
        assert fit.lora
        return FittedEdit(Edit.of(fit.lora), task.notes, judges)


class MqarMethod(RepairMethod):
    """An adapter is trained once for all categories, so an audit only judges one that is given."""

    name, title, phrase = "adapter", "MQAR adapter", "the MQAR adapter"
    colour, marker = "#d6567f", "diamond"
    gist = "a filter on attention"

    def is_audited(self, settings: AuditSettings) -> bool:
        return False


METHODS: dict[str, RepairMethod] = {
    method.name: method
    for method in (ZeroingMethod(), SteeringMethod(), LowRankMethod(), MqarMethod())
}


def audited_methods(scope: AuditScope) -> list[RepairMethod]:
    """List the methods that an audit tries. A replay tries only those of the stored audit."""
    asked = [method for method in METHODS.values() if method.is_audited(scope.settings)]
    return [method for method in asked if scope.methods is None or method.name in scope.methods]


@dataclass(frozen=True)
class MethodRequest(Operation[FittedEdit]):
    """Makes one method's edit for one category, as an audit would."""

    method: str
    scope: AuditScope
    category: str

    def cost(self, model: Model) -> Iterator[Demand]:
        yield Restricted(NO_FITTING)

    def steps(self, model: Model) -> Generator[Progress, None, FittedEdit]:
        scoring = ScoreRequest(self.scope.pairs, self.scope.settings.unequal, cache=self.cache)
        scores = yield from steps_of(model, scoring)
        inputs = MethodInputs(self.scope, self.category, scores, self.cache)
        return (yield from METHODS[self.method].fit(model, inputs))
