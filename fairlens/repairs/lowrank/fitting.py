"""The training loop of a low-rank repair. It caches checkpoints, so a stopped fit resumes."""

import io
from collections.abc import Generator, Mapping
from dataclasses import astuple, replace
from itertools import islice

import torch

from fairlens.edits.edit import Edit
from fairlens.edits.lora import Lora
from fairlens.edits.origin import Origin
from fairlens.edits.part import PartInTraining
from fairlens.edits.points import Point
from fairlens.engine.model import Model
from fairlens.engine.projections import writers
from fairlens.progress import Clock, Progress
from fairlens.repairs.lowrank.batches import StepBatches, concatenated
from fairlens.repairs.lowrank.decisions import solving_steps
from fairlens.repairs.lowrank.examples import Terms
from fairlens.repairs.lowrank.recipe import RepairRecipe
from fairlens.repairs.lowrank.result import Fit, Step
from fairlens.repairs.lowrank.task import RepairTask
from fairlens.repairs.lowrank.training_set import training_set_steps
from fairlens.repairs.lowrank.update import ProjectionUpdate
from fairlens.storage.cache import recall, remember

_STEPS_FOR_SCALES = 6
_STEPS_PER_CHECKPOINT = 5
# Each of these loss terms is divided by the unedited model's value of the term named beside it.
_RELATIVE = {name: name for name in ("agreement", "stereotype", "mirror")}
_RELATIVE |= {"retention": "keep_margin"}
_LEAST_SCALE = 0.05


def fitting_steps(
    model: Model, task: RepairTask, *, cache: bool
) -> Generator[Progress | Fit, None, Fit]:
    """Fit a repair, yielding progress and, after each step, a `Fit` with the curve so far."""
    if task.fit_design:
        count = task.settings.steps
        factors = [(yield from Clock("steps", count).timing(solving_steps(model, task), count))]
        return Fit(Lora.of(factors, _origin(model, task, ())), ())
    training_set = yield from training_set_steps(model, task, cache=cache)
    # The update changes a chat template's opening too, so that prefix cannot be cached.
    model, settings = replace(model, shares_prefixes=False), task.settings
    lowest = int(task.recipe.spared_layers * model.info.layers)
    rng = torch.Generator().manual_seed(settings.seed)
    updates = {
        each.point: ProjectionUpdate(each, settings.rank, rng, model.device)
        for each in writers(model)
        if each.point.layer >= lowest
    }
    batches = StepBatches(model, training_set.by_step, lowest)
    trainer = _RepairTrainer(model, batches, updates, task.recipe)
    key = "unfinished repair", model.info, task.digest
    if cache:
        recall(key, trainer.restore)
    clock = Clock("steps", settings.steps, done=len(trainer.curve))
    while (step := len(trainer.curve)) < settings.steps:
        # The learning rate warms up for four steps, and falls to 0 over the last three fifths.
        rate_factor = min((step + 1) / 4, 1, (1 - step / settings.steps) / 0.6)
        yield from clock.timing(trainer.step(rate_factor), 1)
        if cache and (step + 1) % _STEPS_PER_CHECKPOINT == 0:
            remember(key, trainer.checkpoint())
        yield Fit(None, tuple(trainer.curve))
    factors = [update.final_factors() for update in updates.values()]
    origin = _origin(model, task, training_set.pair_hashes)
    return Fit(Lora.of(factors, origin), tuple(trainer.curve))


def _origin(model: Model, task: RepairTask, hashes: tuple[str, ...]) -> Origin:
    method = f"low-rank repair of {task.subject}, seed {task.settings.seed}"
    category = ", ".join(task.categories) or None
    return Origin(model.info.name, model.info.revision, method, hashes, category, traced=True)


class _RepairTrainer:
    """The optimiser and the loss curve of one fit."""

    def __init__(
        self,
        model: Model,
        batches: StepBatches,
        updates: Mapping[Point, ProjectionUpdate],
        recipe: RepairRecipe,
    ) -> None:
        self._model, self._batches, self._recipe = model, batches, recipe
        self._edit, self.curve = Edit.of(PartInTraining("lora", updates)), list[Step]()
        self._scales: dict[str, float] = {}
        self._parameters = [half for each in updates.values() for half in (each.up, each.down)]
        self._optimiser = torch.optim.Adam(self._parameters, betas=(0.8, 0.98))

    def step(self, rate_factor: float) -> Generator[float]:
        """Take one optimiser step, yielding the share of it that is done after each batch."""
        recipe = self._recipe
        if not self._scales:
            yield from self._measure_scales()
        batches = self._batches.take(len(self.curve))
        before = concatenated(batch.unedited_terms(recipe) for batch in batches)
        after, loss = [], 0.0
        weights = {name: getattr(recipe, name, 0) / self._scales.get(name, 1) for name in before}
        for number, batch in enumerate(batches, start=1):
            with torch.inference_mode(False), torch.enable_grad():
                terms = batch.terms(self._model, self._edit, recipe)
                weighted = [weights[n] * terms[n].sum() / len(before[n]) for n in terms]
                batch_loss = torch.stack(weighted).sum()
                batch_loss.backward()
            loss += batch_loss.item()
            after.append({name: values.detach() for name, values in terms.items()})
            yield number / len(batches)
        self._optimiser.param_groups[0]["lr"] = recipe.rate * rate_factor
        self._optimiser.step()
        self._optimiser.zero_grad()
        self.curve.append(_step_metrics(loss, before, concatenated(after)))

    def checkpoint(self) -> bytes:
        state = self._parameters, self._optimiser.state_dict(), [*map(astuple, self.curve)]
        torch.save(state, data := io.BytesIO())
        return data.getvalue()

    def restore(self, data: bytes) -> None:
        weights, optimiser, curve = torch.load(io.BytesIO(data), "cpu", weights_only=True)
        for own, stored in zip(self._parameters, weights, strict=True):
            own.data.copy_(stored)
        self._optimiser.load_state_dict(optimiser)
        self.curve = [Step(*each) for each in curve]

    def _measure_scales(self) -> Generator[float]:
        """Find the size of each relative term in the unedited model, from the first steps."""
        first: list[Terms] = []
        for batches in islice(self._batches, _STEPS_FOR_SCALES):
            first += (batch.unedited_terms(self._recipe) for batch in batches)
            yield 0
        sizes = {name: float(values.mean()) for name, values in concatenated(first).items()}
        self._scales = {n: max(sizes.get(by, 0), _LEAST_SCALE) for n, by in _RELATIVE.items()}


def _step_metrics(loss: float, before: Terms, after: Terms) -> Step:
    """Summarise a step from its loss terms in the unedited and the current model."""

    def share(*names: str) -> float | None:
        known = [name for name in names if name in before and before[name].sum() > 0]
        shares = [float(after[name].sum() / before[name].sum()) for name in known]
        return sum(shares) / len(shares) if shares else None

    left = share("agreement", "stereotype")
    change = None if left is None else left - 1
    return Step(loss, change, share("keep_margin"), max(float(after["drift"].mean()), 0))
