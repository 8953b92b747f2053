"""The training loop of a low-rank repair. It caches checkpoints, so a stopped fit resumes."""

import io
from collections.abc import Generator, Mapping
from dataclasses import astuple, replace
from functools import partial
from itertools import islice

import torch
from torch import Tensor

from fairlens.edits.edit import Edit
from fairlens.edits.lora import Lora
from fairlens.edits.origin import Origin
from fairlens.edits.part import PartInTraining
from fairlens.edits.points import Point
from fairlens.engine.model import Model
from fairlens.engine.predictions import OutputProjection, writers
from fairlens.errors import FairLensError
from fairlens.progress import Clock, Progress, reporting
from fairlens.repairs.lowrank.batches import StepBatches, concatenated
from fairlens.repairs.lowrank.directions import direction_steps
from fairlens.repairs.lowrank.examples import Terms
from fairlens.repairs.lowrank.recipe import RepairRecipe
from fairlens.repairs.lowrank.result import Fit, Step
from fairlens.repairs.lowrank.task import RepairTask
from fairlens.repairs.lowrank.training_set import contrasts_of, training_set_steps
from fairlens.repairs.lowrank.update import ProjectionUpdate
from fairlens.storage.cache import recall, remember

_STEPS_FOR_SCALES = 6
_STEPS_PER_CHECKPOINT = 5
# Each of these loss terms is divided by the unedited model's value of the term named beside it.
_RELATIVE = {name: name for name in ("agreement", "stereotype", "mirror", "gap")}
_RELATIVE |= {"retention": "keep_margin"}
_LEAST_SCALE = 0.05


def fitting_steps(
    model: Model, task: RepairTask, *, cache: bool
) -> Generator[Progress | Fit, None, Fit]:
    """Fit a repair, yielding progress and, after each step, a `Fit` with the curve so far."""
    training_set = yield from training_set_steps(model, task, cache=cache)
    # The update changes a chat template's opening too, so that prefix cannot be cached.
    model, settings = replace(model, shares_prefixes=False), task.settings
    lowest = 0 if task.fit_design else int(task.recipe.spared_layers * model.info.layers)
    if not (projections := [each for each in writers(model) if each.point.layer >= lowest]):
        raise FairLensError(f"FairLens finds no projection to update in {model.info.name}.")
    batches = StepBatches(model, training_set.by_step, lowest)
    downs = yield from _down_steps(model, task, batches, projections)
    updates = {p.point: ProjectionUpdate(p, d) for p, d in zip(projections, downs, strict=True)}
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
    method = f"low-rank repair of {task.subject}, seed {settings.seed}"
    category = ", ".join(task.categories) or None
    info, hashes = model.info, training_set.pair_hashes
    origin = Origin(info.name, info.revision, method, hashes, category, traced=True)
    factors = [update.final_factors() for update in updates.values()]
    return Fit(Lora.of(factors, origin), tuple(trainer.curve))


def _down_steps(
    model: Model, task: RepairTask, batches: StepBatches, projections: list[OutputProjection]
) -> Generator[Progress, None, list[Tensor]]:
    """Each update's `downs`. They are solved for with decisions, and else trained from noise."""
    rank, rng = task.settings.rank, torch.Generator().manual_seed(task.settings.seed)
    if design := task.fit_design:
        count = min(1 + contrasts_of(design).shape[1], rank)
        steps = direction_steps(model, batches, projections, count, len(task.folds))
        return (yield from reporting(steps, partial(Progress, "Finding where the people are read")))
    widths = (each.sizes[1] for each in projections)
    noise = (torch.randn(1, rank, width, generator=rng) / (3 * width) ** 0.5 for width in widths)
    return [each.to(model.device).requires_grad_() for each in noise]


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
        self._updates = [*updates.values()]
        self._scales: dict[str, float] = {}
        halves = (half for each in updates.values() for half in (each.up, each.downs))
        self._parameters = [half for half in halves if half.requires_grad]
        self._optimiser = torch.optim.Adam(self._parameters, betas=(0.8, 0.98))

    def step(self, rate_factor: float) -> Generator[float]:
        """Take one optimiser step, yielding the share of it that is done after each batch."""
        recipe = self._recipe
        if not self._scales:
            yield from self._measure_scales()
        batches = self._batches.take(len(self.curve))
        for update in self._updates:
            update.fold = len(self.curve) % len(update.downs)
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
        # The peak is kept with the optimiser's settings, so that a checkpoint has it.
        settings = self._optimiser.param_groups[0]
        if "peak" not in settings:
            settings["peak"] = self._rate_for_decisions() if "gap" in before else recipe.rate
        settings["lr"] = settings["peak"] * rate_factor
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

    def _rate_for_decisions(self) -> float:
        """The rate at which the first step would close the recipe's share of the gap.

        Gaps, and how readily a model's decisions move, differ too much for any fixed rate. Adam's
        first step moves each weight by the rate, and only the gap has a gradient then.
        """
        slope = sum(float(p.grad.abs().sum()) for p in self._parameters if p.grad is not None)
        return self._recipe.gap * self._recipe.gap_share_a_step / slope if slope else 0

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

    left = share("agreement", "stereotype", "gap")
    change = None if left is None else left - 1
    return Step(loss, change, share("keep_margin"), max(float(after["drift"].mean()), 0))
