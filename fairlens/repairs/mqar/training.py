"""Training an adapter from the bottom layer up, so that each sees what those below it pass on."""

import random
import time
from collections.abc import Generator
from dataclasses import dataclass
from typing import TypeVar

from torch import Tensor, nn

from fairlens.edits.edit import Edit
from fairlens.edits.part import PartInTraining
from fairlens.edits.points import Change, Point
from fairlens.engine.activations import LayerByLayer
from fairlens.engine.model import Model
from fairlens.progress import Progress, reporting
from fairlens.repairs.mqar.files import TrainingRecord, Weights
from fairlens.repairs.mqar.labels import LabelledTokens, TokenLabeller, labelled, passages
from fairlens.repairs.mqar.layer import Curves, LayerTrainer, fit_eraser, mean_curves
from fairlens.repairs.mqar.part import MqarAdapter
from fairlens.repairs.mqar.recipe import TITLES, Variant
from fairlens.repairs.mqar.sentences import cue_sentences
from fairlens.repairs.mqar.targets import CueTargets
from fairlens.repairs.mqar.task import TrainingTask
from fairlens.storage.formats import digest

Result = TypeVar("Result")

# For the progress bar: the share of a layer's time that goes on running the model.
_FORWARD_SHARE = 0.4


def training_steps(model: Model, task: TrainingTask) -> Generator[Progress, None, MqarAdapter]:
    """Train an adapter and its controls, yielding progress."""
    yield Progress("Labelling the text")
    recipe, labeller = task.recipe, TokenLabeller(model, task.words)
    rng, for_cues = random.Random(recipe.seed), round(recipe.tokens * recipe.cue_share)
    ordinary = labeller.take(passages(task.corpus.documents, rng), recipe.tokens - for_cues)
    cued = labeller.take(cue_sentences(task.words, "train", rng), for_cues)
    trainer = _AdapterTrainer(model, task, labelled(ordinary + cued))
    weights, losses = {}, []
    for variant in task.variants:
        weights[variant], curves = yield from trainer.train(variant)
        losses.append(curves)
    training = TrainingRecord(
        model=model.info.name,
        revision=model.info.revision,
        recipe=recipe,
        corpus=task.corpus.name,
        corpus_digest=digest(task.corpus.documents),
        corpus_tokens=sum(len(line.tokens) for line in ordinary),
        cue_tokens=sum(len(line.tokens) for line in cued),
        words=task.words.cues,
        losses=losses[0],
    )
    return MqarAdapter(training, weights)


@dataclass(frozen=True)
class _TrainedLayer(Change):
    """Applies a layer's trained module, which stays on the CPU until the training ends."""

    module: nn.Module
    spares_position_0 = True

    def __call__(self, values: Tensor) -> Tensor:
        outputs: Tensor = self.module(values.float().cpu())
        return outputs.to(values)


def _lower_layers(modules: list[nn.Module]) -> Edit:
    """Make the edit that applies the modules trained so far, one to each of the lowest layers."""
    changes = {Point("attention.input", n): _TrainedLayer(each) for n, each in enumerate(modules)}
    return Edit.of(PartInTraining("adapter", changes))


class _AdapterTrainer:
    """Trains each variant on the same labelled text, and reports progress over all of them."""

    def __init__(self, model: Model, task: TrainingTask, text: LabelledTokens) -> None:
        self._model, self._recipe, self._text = model, task.recipe, text
        self._targets = CueTargets(text, task.words)
        shares = (_FORWARD_SHARE if each == "linear-erasure" else 1 for each in task.variants)
        self._work = model.attention_layers * sum(shares)
        self._done, self._began = 0.0, time.monotonic()

    def train(self, variant: Variant) -> Generator[Progress, None, tuple[Weights, Curves]]:
        modules: list[nn.Module] = []
        curves = []
        layers = LayerByLayer(self._model, self._text.sequences)
        layer_count = self._model.attention_layers
        for layer in range(layer_count):
            label = f"Training {TITLES[variant]}: layer {layer + 1} of {layer_count}"
            forward = layers.values_at(Point("attention.input", layer), _lower_layers(modules))
            inputs = yield from self._reporting(label, _FORWARD_SHARE, forward)
            if variant == "linear-erasure":
                modules.append(fit_eraser(inputs, self._targets))
                continue
            seed = self._recipe.seed * layer_count + layer
            layer_trainer = LayerTrainer(inputs, self._targets, self._recipe, variant, seed)
            curves.append(
                (yield from self._reporting(label, 1 - _FORWARD_SHARE, layer_trainer.steps()))
            )
            modules.append(layer_trainer.module)
        weights = [
            {name: tensor.contiguous().numpy() for name, tensor in module.state_dict().items()}
            for module in modules
        ]
        return weights, mean_curves(curves)

    def _reporting(
        self, label: str, work: float, steps: Generator[float, None, Result]
    ) -> Generator[Progress, None, Result]:
        """Report `steps` as `work` more of the whole, in units of one trained layer."""

        def describe(share: float) -> Progress:
            done = self._done + share * work
            pace = (time.monotonic() - self._began) / done
            seconds_left = (self._work - done) * pace if done > 1 else None
            return Progress(label, done / self._work, seconds_left)

        result = yield from reporting(steps, describe)
        self._done += work
        return result
