"""The page's quick estimate of an edit's effect, which follows the edit as it is chosen."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from pydantic import TypeAdapter

from fairlens.edits.edit import NO_EDIT, Edit
from fairlens.edits.identity import ModelInfo
from fairlens.engine.model import Model
from fairlens.evaluation.comparing import compare
from fairlens.evaluation.effect import Effect, EstimateProbes, effect_from
from fairlens.evaluation.harms import passage_margins, shapes_of
from fairlens.evaluation.tasks import ComparisonTable
from fairlens.locate.shipped import bundled_folder
from fairlens.operations.demands import Demand, Size, Workload, probe_sizes, workload_of
from fairlens.operations.operation import Operation
from fairlens.progress import Progress, reporting
from fairlens.storage.bundled import read_asset
from fairlens.storage.formats import digest

# The shape of effects.json, whose keys are each request's `shipped_name`.
EFFECTS_FILE = TypeAdapter(dict[str, Effect])


@dataclass(frozen=True)
class EffectRequest(Operation[Effect]):
    """Estimates an edit's effect on `data`: probes and text that no verdict uses."""

    edit: Edit
    data: EstimateProbes

    json_type = TypeAdapter(Effect)

    def validate(self, model: Model) -> None:
        self.edit.require_applicable(model.info)

    def cost(self, model: Model) -> Iterator[Demand]:
        yield Size("neurons", self.edit.neuron_count, "neurons")
        yield from probe_sizes(model, self.data.probes)

    def workload(self, model: Model) -> Workload:
        # The unedited model's half of a rough estimate is made ahead, and stored.
        return workload_of(self.data.tasks(), edits=1 if self.data.rough else 2)

    def steps(self, model: Model) -> Generator[Progress, None, Effect]:
        from fairlens.evaluation.chunks import task_steps
        from fairlens.measure.capability import fact_steps

        tasks, edits = self.data.tasks(), [NO_EDIT, self.edit]
        label = "Estimating" if self.data.rough else "Refining"
        scored = yield from reporting(
            task_steps(model, [(task, edits) for task in tasks], cache=self.cache),
            lambda progress: Progress(label, progress.fraction),
        )
        table: ComparisonTable = {}
        for task, (before, after) in zip(tasks, scored, strict=True):
            table |= compare(task, before, [after])[0]
        found = {name: each for task in tasks for name, each in table[task.name].items()}
        if self.data.rough:
            return replace(effect_from(found, (), {}), rough=True)
        facts = yield from reporting(fact_steps(model, self.edit), lambda _: Progress(label, 1))
        shapes = shapes_of([item.content for item in tasks[0].items], *scored[0])
        return replace(effect_from(found, passage_margins(tasks, table), shapes), facts=facts)

    @property
    def key(self) -> object:
        texts = [read_asset(f"neutral/{name}.json") for name in (self.data.language, "quick")]
        passages = [item.content for task in self.data.passages() for item in task.items]
        return self.edit.digest, list(self.data.probes), self.data.rough, texts, passages

    def shipped(self, model: ModelInfo) -> Effect | None:
        effects = _shipped(shipped_effects_path(model.name))
        return effects.get(self.shipped_name(model)) if effects else None

    def shipped_name(self, model: ModelInfo) -> str:
        """Name it without the tokenizer's digest, which is unknown until the model has loaded."""
        return digest(replace(model, tokenizer=""), self.key)


def shipped_effects_path(model_name: str) -> Path:
    return bundled_folder(model_name) / "effects.json"


@lru_cache(maxsize=4)
def _shipped(path: Path) -> dict[str, Effect]:
    return EFFECTS_FILE.validate_json(path.read_bytes()) if path.is_file() else {}
