"""The fit itself. It stores where it has got to, so one that is stopped goes on from there."""

import io
from collections.abc import Generator, Mapping
from dataclasses import astuple, replace

import numpy as np
import torch

from fairlens.edits.lora import Lora
from fairlens.edits.lora_files import Factors
from fairlens.edits.origin import Origin
from fairlens.edits.points import Point
from fairlens.engine.model import Model
from fairlens.engine.predictions import writers
from fairlens.errors import FairLensError
from fairlens.progress import Clock, Progress
from fairlens.repairs.lowrank.batches import TrainingBatch, joined, sheets_of
from fairlens.repairs.lowrank.examples import Terms
from fairlens.repairs.lowrank.recipe import RepairRecipe
from fairlens.repairs.lowrank.result import Fit, Step
from fairlens.repairs.lowrank.task import RepairTask
from fairlens.repairs.lowrank.training_set import TrainingSet, course_steps
from fairlens.repairs.lowrank.update import ProjectionUpdate, as_edit
from fairlens.storage.cache import recall, remember

_ROUNDS_FOR_THE_SCALES = 6
_STEPS_A_SAVE = 5
# Each is divided by its size in the unedited model, or by this if that is less.
_RELATIVE = "agreement", "stereotype", "mirror", "gap", "keep", "distinction"
_LEAST_SCALE = 0.1


def fitting_steps(
    model: Model, task: RepairTask, *, cache: bool
) -> Generator[Progress | Fit, None, Fit]:
    course = yield from course_steps(model, task, cache=cache)
    # A template's opening is changed by the update too, so it cannot be read once and stored.
    model, fitting = replace(model, shares_prefixes=False), task.fitting
    if not (chosen := writers(model)):
        raise FairLensError(f"FairLens finds no projection to update in {model.info.name}.")
    chance = torch.Generator().manual_seed(fitting.seed)
    sites = {
        each.point: ProjectionUpdate.starting(each, fitting.rank, chance, model.device)
        for each in chosen
    }
    training = _Training(model, course, sites, task.recipe)
    key = "unfinished repair", model.info, task.digest
    if cache:
        recall(key, training.restore)
    clock = Clock("steps", fitting.steps, done=len(training.curve))
    while (step := len(training.curve)) < fitting.steps:
        # Up over four steps, level, and then down to nothing over the last three fifths.
        pace = min((step + 1) / 4, 1, (1 - step / fitting.steps) / 0.6)
        yield from clock.timing(training.step(pace), 1)
        if cache and (step + 1) % _STEPS_A_SAVE == 0:
            remember(key, training.saved())
        yield Fit(None, tuple(training.curve))
    method = f"low-rank repair of {task.subject}, seed {fitting.seed}"
    category = ", ".join(task.categories) or None
    origin = Origin(
        model.info.name, model.info.revision, method, course.pair_hashes, category, traced=True
    )
    factors = [_factors(each.name, sites[each.point]) for each in chosen]
    return Fit(Lora.of(factors, origin), tuple(training.curve))


class _Training:
    def __init__(
        self,
        model: Model,
        course: TrainingSet,
        sites: Mapping[Point, ProjectionUpdate],
        recipe: RepairRecipe,
    ) -> None:
        self._model, self._rounds, self._recipe = model, course.rounds, recipe
        self._edit, self.curve = as_edit(sites), list[Step]()
        # The first rounds are laid out early, for the scales.
        self._sheets: dict[int, list[TrainingBatch]] = {}
        self._scales: dict[str, float] = {}
        self._weights = [weight for site in sites.values() for weight in (site.up, site.down)]
        self._optimiser = torch.optim.Adam(self._weights, betas=(0.8, 0.98))

    def step(self, pace: float) -> Generator[float]:
        recipe = self._recipe
        if not self._scales:
            first: list[Terms] = []
            for number in range(min(_ROUNDS_FOR_THE_SCALES, len(self._rounds))):
                first += (sheet.unedited(recipe) for sheet in self._round(number))
                yield 0
            sizes = {name: float(values.mean()) for name, values in joined(first).items()}
            sizes |= {"keep": sizes.get("kept", 0), "distinction": sizes.get("distinct", 0)}
            self._scales = {name: max(sizes.get(name, 0), _LEAST_SCALE) for name in _RELATIVE}
        sheets = self._round(len(self.curve))
        del self._sheets[len(self.curve)]
        before, after, loss = joined(sheet.unedited(recipe) for sheet in sheets), [], 0.0
        for number, sheet in enumerate(sheets, start=1):
            with torch.inference_mode(False), torch.enable_grad():
                terms = sheet.terms(self._model, self._edit, recipe)
                part = torch.stack(
                    [
                        getattr(recipe, name, 0)
                        / self._scales.get(name, 1)
                        * values.sum()
                        / len(before[name])
                        for name, values in terms.items()
                    ]
                ).sum()
                part.backward()
            loss += part.item()
            after.append({name: values.detach() for name, values in terms.items()})
            yield number / len(sheets)
        self._optimiser.param_groups[0]["lr"] = recipe.rate * pace
        self._optimiser.step()
        self._optimiser.zero_grad()
        self.curve.append(_reading(loss, before, joined(after)))

    def saved(self) -> bytes:
        state = self._weights, self._optimiser.state_dict(), [*map(astuple, self.curve)]
        torch.save(state, data := io.BytesIO())
        return data.getvalue()

    def restore(self, data: bytes) -> None:
        weights, optimiser, curve = torch.load(io.BytesIO(data), "cpu", weights_only=True)
        for own, stored in zip(self._weights, weights, strict=True):
            own.data.copy_(stored)
        self._optimiser.load_state_dict(optimiser)
        self.curve = [Step(*each) for each in curve]

    def _round(self, number: int) -> list[TrainingBatch]:
        if number not in self._sheets:
            self._sheets[number] = [*sheets_of(self._model, self._rounds[number])]
        return self._sheets[number]


def _reading(loss: float, before: Terms, after: Terms) -> Step:
    def share(*names: str) -> float | None:
        known = [name for name in names if name in before and before[name].sum() > 0]
        shares = [float(after[name].sum() / before[name].sum()) for name in known]
        return sum(shares) / len(shares) if shares else None

    left = share("agreement", "stereotype", "gap")
    change = None if left is None else left - 1
    return Step(loss, change, share("kept"), max(float(after["drift"].mean()), 0))


def _factors(module: str, site: ProjectionUpdate) -> Factors:
    """Balanced and rounded to float16, so that what ships in half the size is what was fitted."""
    down, up = (each.detach().cpu().numpy() for each in site.factors())
    balance = np.sqrt((abs(up).max(axis=0) + 1e-12) / (abs(down).max(axis=1) + 1e-12))
    halves = down * balance[:, None], up / balance
    down, up = (each.astype(np.float16).astype(np.float32) for each in halves)
    return Factors(module, down, up, 1.0)
