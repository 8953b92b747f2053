"""Training an adapter from the bottom layer up, so that each sees what those below it pass on."""

import random
import time
from collections.abc import Generator
from dataclasses import dataclass
from typing import TypeVar

from torch import Tensor, nn

from fairlens.edits.edit import Edit
from fairlens.edits.origin import Origin
from fairlens.edits.part import Part
from fairlens.edits.points import Change, Point
from fairlens.engine.activations import LayerByLayer
from fairlens.engine.model import Model
from fairlens.progress import Progress, reporting
from fairlens.repairs.mqar.files import Training, Weights
from fairlens.repairs.mqar.labels import Labelled, TokenLabeller, labelled, passages
from fairlens.repairs.mqar.layer import Curves, LayerTraining, mean_curves
from fairlens.repairs.mqar.part import MqarAdapter
from fairlens.repairs.mqar.recipe import TITLES, Variant
from fairlens.repairs.mqar.sentences import cue_sentences
from fairlens.repairs.mqar.targets import Targets
from fairlens.repairs.mqar.task import TrainingTask
from fairlens.storage.formats import digest

Result = TypeVar("Result")

# Of the time that a trained layer takes, for the progress bar.
_READING_SHARE = 0.4


def training_steps(model: Model, task: TrainingTask) -> Generator[Progress, None, MqarAdapter]:
    yield Progress("Labelling the text")
    recipe, reader = task.recipe, TokenLabeller(model, task.words)
    chance, for_cues = random.Random(recipe.seed), round(recipe.tokens * recipe.cue_share)
    ordinary = reader.take(passages(task.corpus.documents, chance), recipe.tokens - for_cues)
    cued = reader.take(cue_sentences(task.words, "train", chance), for_cues)
    run = _Run(model, task, labelled(ordinary + cued))
    weights, losses = {}, []
    for variant in task.variants:
        weights[variant], curves = yield from run.train(variant)
        losses.append(curves)
    training = Training(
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
class _Trained(Change):
    """A layer's module, which stays on the CPU until the training ends."""

    module: nn.Module
    spares_position_0 = True

    def __call__(self, values: Tensor) -> Tensor:
        outputs: Tensor = self.module(values.float().cpu())
        return outputs.to(values)


class _SoFar(Part):
    """The lower layers of an adapter that is being trained."""

    kind, description, digest, origin = "adapter", "an unfinished adapter", "", Origin()

    def __init__(self, modules: list[nn.Module]) -> None:
        self._modules = list(modules)

    def hooks(self) -> dict[Point, Change]:
        return {Point("attention.input", n): _Trained(each) for n, each in enumerate(self._modules)}


class _Run:
    def __init__(self, model: Model, task: TrainingTask, text: Labelled) -> None:
        self._model, self._recipe, self._text = model, task.recipe, text
        self._targets = Targets(text, task.words)
        shares = (_READING_SHARE if each == "linear-erasure" else 1 for each in task.variants)
        self._work = model.attention_layers * sum(shares)
        self._done, self._began = 0.0, time.monotonic()

    def train(self, variant: Variant) -> Generator[Progress, None, tuple[Weights, Curves]]:
        modules: list[nn.Module] = []
        curves = []
        layers = LayerByLayer(self._model, self._text.sequences)
        sites = self._model.attention_layers
        for site in range(sites):
            label = f"Training {TITLES[variant]}: layer {site + 1} of {sites}"
            reading = layers.values_at(Point("attention.input", site), Edit.of(_SoFar(modules)))
            inputs = yield from self._part(label, _READING_SHARE, reading)
            if variant == "linear-erasure":
                from fairlens.repairs.mqar.erasure import fit_eraser

                modules.append(fit_eraser(inputs, self._targets))
                continue
            seed = self._recipe.seed * sites + site
            layer = LayerTraining(inputs, self._targets, self._recipe, variant, seed)
            curves.append((yield from self._part(label, 1 - _READING_SHARE, layer.steps())))
            modules.append(layer.module)
        weights = [
            {name: tensor.contiguous().numpy() for name, tensor in module.state_dict().items()}
            for module in modules
        ]
        return weights, mean_curves(curves)

    def _part(
        self, label: str, work: float, steps: Generator[float, None, Result]
    ) -> Generator[Progress, None, Result]:
        def describe(share: float) -> Progress:
            done = self._done + share * work
            pace = (time.monotonic() - self._began) / done
            return Progress(
                label, done / self._work, (self._work - done) * pace if done > 1 else None
            )

        result = yield from reporting(steps, describe)
        self._done += work
        return result
