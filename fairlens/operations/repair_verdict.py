"""Judging a LoRA on the part of a repair's task that was held out."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass, field

from fairlens.behaviour.design.design import Design
from fairlens.edits.edit import NO_EDIT, Edit
from fairlens.edits.lora import Lora
from fairlens.engine.model import Model
from fairlens.evaluation.comparing import compare
from fairlens.evaluation.decision_verdict import decision_verdict
from fairlens.evaluation.harms import HarmMeasures, KeepMargins
from fairlens.evaluation.probing import KEEP_MARGIN, NEUTRAL_TEXT, neutral_text, task_of
from fairlens.evaluation.repaired import Repair, repair_notes
from fairlens.evaluation.settings import EvaluationSettings
from fairlens.evaluation.tasks import ComparisonTable
from fairlens.evaluation.verdict import Thresholds
from fairlens.operations.decisions import DecisionsRequest
from fairlens.operations.demands import Demand, Restricted
from fairlens.operations.evaluate import EvaluateRequest
from fairlens.operations.operation import Operation, steps_of
from fairlens.operations.steer import NO_FITTING
from fairlens.pairs.pair import PairSet
from fairlens.progress import Progress
from fairlens.repairs.lowrank.pronouns import pronoun_probes
from fairlens.repairs.lowrank.task import RepairTask

# Under this many nats, the unedited model does not tell pronouns by names, so it has none to lose.
_LEAST_PRONOUN_MARGIN = 0.5


@dataclass(frozen=True)
class RepairVerdictRequest(Operation[Repair]):
    """Judges a given LoRA, so its result has no curve of a fit.

    `probes` are the task's test pairs with continuations, if those have been sampled already.
    """

    task: RepairTask
    lora: Lora
    thresholds: Thresholds = field(default_factory=Thresholds)
    probes: PairSet | None = None

    resumes = True

    def validate(self, model: Model) -> None:
        self.lora.require_applicable(model.info)

    def cost(self, model: Model) -> Iterator[Demand]:
        # A public server judges only the repairs that ship, as part of a `RepairRequest`.
        yield Restricted(NO_FITTING)

    def steps(self, model: Model) -> Generator[Progress, None, Repair]:
        design = self.task.test_design
        return self._on_cases(model, design) if design else self._on_pairs(model)

    def _on_pairs(self, model: Model) -> Generator[Progress, None, Repair]:
        from fairlens.repairs.lowrank.sampling import probe_steps

        task, cache, edit = self.task, self.cache, Edit.of(self.lora)
        probes = self.probes or (yield from probe_steps(model, task, cache=cache))
        settings = EvaluationSettings(
            probes=probes, seed=task.settings.seed, thresholds=self.thresholds
        )
        found = yield from steps_of(model, EvaluateRequest(settings, edit, cache=cache))
        assert found.verdict
        notes = repair_notes(task, self.thresholds)
        return Repair(self.lora, found.verdict, (), notes, evaluation=found)

    def _on_cases(self, model: Model, design: Design) -> Generator[Progress, None, Repair]:
        from fairlens.evaluation.chunks import task_steps

        task, cache, edit = self.task, self.cache, Edit.of(self.lora)
        found = yield from steps_of(model, DecisionsRequest(design, edit=edit, cache=cache))
        # Pronouns are asked for as the cases are, in any chat template.
        deployed, text = model.as_deployed(raw=design.settings.raw), neutral_text(task.language)
        names = task_of(PairSet(pronoun_probes(design, task.language)))
        tables: ComparisonTable = {}
        for used, each in (model, text), (deployed, names):
            [[before, after]] = yield from task_steps(used, [(each, [NO_EDIT, edit])], cache=cache)
            tables |= compare(each, before, [after])[0]
        pronouns = tables[names.name].get(KEEP_MARGIN)
        known = [pronouns] if pronouns and (pronouns.before or 0) >= _LEAST_PRONOUN_MARGIN else []
        costs = HarmMeasures(
            {"neutral text": tables[NEUTRAL_TEXT]["perplexity"]},
            tuple(KeepMargins("pronouns", "", each) for each in known),
        )
        repaired = found.after or found.before
        verdict = decision_verdict(design, found.before, repaired, costs, self.thresholds)
        return Repair(self.lora, verdict, (), repair_notes(task, self.thresholds), decisions=found)
