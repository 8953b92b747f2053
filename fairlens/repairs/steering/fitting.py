"""The steering loop: propose gains on a quadratic surrogate, measure, and keep or undo them."""

import math
import time
from collections.abc import Generator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from fairlens.edits.edit import NO_EDIT, Edit
from fairlens.edits.neurons import Neuron
from fairlens.edits.origin import Origin
from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.measure.drift import text_batches
from fairlens.measure.margins import MarginBatch, margin_batches
from fairlens.progress import Progress
from fairlens.repairs.steering.loss import LossTerm, ProbeLoss, terms_of
from fairlens.repairs.steering.result import FitMetrics, Steering
from fairlens.repairs.steering.surrogate import Measurement, Surrogate
from fairlens.repairs.steering.task import SteeringTask

# A pass that goes through the lower layers too takes this much longer.
_FULL_PASS_COST = 1.4


def steering_steps(
    model: Model, task: SteeringTask, among: Sequence[Neuron] = ()
) -> Generator[Progress | Steering, None, Steering]:
    """Fit steering's gains, yielding progress after each pass and the result so far at each step.

    Neurons are chosen from `among`, a ranking by traced effect, or else from the upper layers.
    """
    passes = _SteeringPasses(model, task, among)
    surrogate, unedited = yield from passes.measure_unedited()
    steering = Steering(NO_EDIT, (unedited,), None, task.notes)
    # Only losses on the same part of the probes can be compared.
    losses = [unedited.loss] * len(passes.parts)
    for step in range(task.recipe.steps):
        yield steering
        shifts = surrogate.propose(task.neurons, choosing=step < task.recipe.choosing_steps)
        edit = passes.edit_of(surrogate.pool, shifts)
        metrics, measurement = yield from passes.measure(step, edit)
        if metrics.loss <= task.recipe.tolerance * losses[step % len(losses)]:
            losses[step % len(losses)] = metrics.loss
            surrogate.accept(shifts, measurement)
        else:
            surrogate.reject()
            edit, metrics = steering.edit, steering.curve[-1]
        steering = replace(steering, edit=edit, curve=(*steering.curve, metrics))
    if not steering.edit:
        raise FairLensError("No gains were found that lower these margins. Try other probes.")
    return replace(steering, held_out=(yield from passes.measure_held_out(steering.edit)))


class _SteeringPasses:
    """The forward and backward passes of one fit. The model is free for other work between them.

    The probes' terms and the neutral text are each cut into parts, and a step measures one of each.
    """

    def __init__(self, model: Model, task: SteeringTask, among: Sequence[Neuron]) -> None:
        self._model, self._task, recipe = model, task, task.recipe
        upper = int(model.info.layers * recipe.layers_left_alone)
        self._lowest = lowest = min((neuron.layer for neuron in among), default=upper)
        self._among = [(layer - lowest) * model.info.neurons + index for layer, index in among]
        self._width = (model.info.layers - lowest) * model.info.neurons
        self._terms, self._tune_terms = terms_of(task.fit, recipe), terms_of(task.tune, recipe)
        count = math.ceil(len(self._terms) / recipe.terms_a_step)
        self.parts = [range(start, len(self._terms), count) for start in range(count)]
        self._probes = [self._batches(self._terms[start::count]) for start in range(count)]
        texts = list(text_batches(model, task.passages["fit"], lowest))
        count = min(recipe.text_parts, len(texts))
        self._texts = [texts[start::count] for start in range(count)]
        self._tune_probes = self._batches(self._tune_terms)
        passages = task.passages["tune"] if task.tune else []
        self._tune_texts = list(text_batches(model, passages, lowest))
        self._before = torch.zeros(len(self._terms))

        probes = sum(map(len, self._probes))
        per_step = probes / len(self._probes) + len(texts) / len(self._texts)
        checks = len(self._tune_probes) + len(self._tune_texts)
        self._work = _FULL_PASS_COST * (probes + len(texts)) + recipe.steps * per_step + checks
        self._done, self._started = 0.0, time.monotonic()

    def measure_unedited(self) -> Generator[Progress, None, tuple[Surrogate, FitMetrics]]:
        """Measure each neuron's slope on every probe and on the text, in the unedited model."""
        task = self._task
        slopes = torch.zeros(len(self._terms), self._width)
        for part, batches in zip(self.parts, self._probes, strict=True):
            for batch in batches:
                indices = [part[index] for index in batch.indices]
                self._before[indices], slopes[indices] = batch.slopes(NO_EDIT)
                yield self._progress(
                    "Measuring what each neuron does to the probes", _FULL_PASS_COST
                )
        loss = ProbeLoss(self._terms, self._before, task.recipe)
        if loss.stereotype_change(self._before) is None:
            raise FairLensError(
                "These probes have no stereotype margin to lower. Try other probes."
            )
        rng = torch.Generator().manual_seed(task.seed)
        sensitivities = []
        for text in (text for part in self._texts for text in part):
            sensitivities.append(text.sensitivities(rng).bfloat16())
            yield self._progress(
                "Measuring what each neuron costs on neutral text", _FULL_PASS_COST
            )
        surrogate = Surrogate(loss, self._before, slopes, sensitivities, task.recipe, self._among)
        return surrogate, self._metrics(loss, self._before, 0.0, NO_EDIT)

    def measure(
        self, step: int, edit: Edit
    ) -> Generator[Progress, None, tuple[FitMetrics, Measurement]]:
        """Run a step's part of the probes and of the text with `edit`."""
        label = f"Fitting, step {step + 1} of {self._task.recipe.steps}"
        part = self.parts[turn := step % len(self.parts)]
        margins, slopes = torch.zeros(len(part)), torch.zeros(len(part), self._width)
        for batch in self._probes[turn]:
            margins[batch.indices], slopes[batch.indices] = batch.slopes(edit)
            yield self._progress(label)
        texts = self._texts[turn := step % len(self._texts)]
        tokens = sum(text.tokens for text in texts)
        drift, drift_slopes = 0.0, torch.zeros(self._width)
        for text in texts:
            total, total_slopes = text.slopes(edit)
            drift, drift_slopes = drift + total / tokens, drift_slopes + total_slopes / tokens
            yield self._progress(label)
        loss = ProbeLoss([self._terms[i] for i in part], self._before[part], self._task.recipe)
        measurement = Measurement(part, margins, slopes, turn, drift_slopes)
        return self._metrics(loss, margins, drift, edit), measurement

    def measure_held_out(self, edit: Edit) -> Generator[Progress, None, FitMetrics | None]:
        """Measure the finished edit on the tune probes, which were not fitted, if there are any."""
        if not (terms := self._tune_terms):
            return None
        label = "Checking on the tune part"
        before, after = torch.zeros(2, len(terms))
        for batch in self._tune_probes:
            before[batch.indices], after[batch.indices] = map(batch.margins, (NO_EDIT, edit))
            yield self._progress(label)
        drift = 0.0
        for text in self._tune_texts:
            drift += text.drift(edit)
            yield self._progress(label)
        drift /= sum(text.tokens for text in self._tune_texts)
        return self._metrics(ProbeLoss(terms, before, self._task.recipe), after, drift, edit)

    def edit_of(self, pool: Tensor, shifts: Tensor) -> Edit:
        """Make the edit whose gains are 1 + `shifts`, for the neurons in `pool`."""
        info, task = self._model.info, self._task
        places = (pool + self._lowest * info.neurons).tolist()
        gains = {
            divmod(place, info.neurons): round(1 + shift, 4)
            for place, shift in zip(places, shifts.tolist(), strict=True)
            if round(shift, 4)
        }
        category = ", ".join(task.categories)
        method = f"steering of {category}{' by effect' * bool(self._among)}, seed {task.seed}"
        origin = Origin(info.name, info.revision, method, task.pair_hashes, category)
        return Edit(gains).with_origin(origin, traced=True)

    def _batches(self, terms: Sequence[LossTerm]) -> list[MarginBatch]:
        probes = [term.probe for term in terms]
        likelihoods = {at for at, term in enumerate(terms) if term.likelihood}
        return list(margin_batches(self._model, probes, self._lowest, likelihoods))

    def _metrics(self, loss: ProbeLoss, margins: Tensor, drift: float, edit: Edit) -> FitMetrics:
        recipe = self._task.recipe
        size = sum((gain - 1) ** 2 for gain in edit.gains.values())
        total = float(loss.residuals(margins).square().sum())
        total += recipe.drift * drift + recipe.size * size
        return FitMetrics(
            total, loss.stereotype_change(margins), loss.keep_retention(margins), drift
        )

    def _progress(self, label: str, work: float = 1.0) -> Progress:
        self._done += work
        share = min(self._done / self._work, 1)
        return Progress(label, share, (time.monotonic() - self._started) * (1 - share) / share)
