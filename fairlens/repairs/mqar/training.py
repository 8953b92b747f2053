"""Training an adapter from the bottom layer up, so that each sees what those below it pass on."""

import random
import time
from collections.abc import Generator
from typing import TypeVar

from torch import Tensor, nn

from fairlens.engine.climbing import Climb
from fairlens.engine.model import Model
from fairlens.progress import Progress, Reporter, finish, ignore_progress, reporting
from fairlens.repairs.mqar.labels import Labelled, Reader, labelled, passages
from fairlens.repairs.mqar.layer import Curves, LayerTraining, mean_curves
from fairlens.repairs.mqar.part import MqarAdapter, Training, Weights
from fairlens.repairs.mqar.recipe import TITLES, Recipe, Variant
from fairlens.repairs.mqar.sentences import cue_sentences
from fairlens.repairs.mqar.targets import Targets
from fairlens.repairs.mqar.task import TrainingTask, training_task
from fairlens.storage.files import PathName
from fairlens.storage.formats import digest

Result = TypeVar("Result")

# Of the time that a trained layer takes, for the progress bar.
_READING_SHARE = 0.4


def train_mqar(
    model: Model,
    corpus: PathName | None = None,
    *,
    words: PathName | None = None,
    data_dir: PathName | None = None,
    tokens: int = Recipe.tokens,
    steps: int = Recipe.steps,
    levels: int = Recipe.levels,
    seed: int = 0,
    controls: bool = True,
    progress: Reporter = ignore_progress,
) -> MqarAdapter:
    """An adapter that hides the groups of `words` from attention. The model is left as it is.

    `corpus` is a text file, `hf:owner/name` or `builtin:en`, or else WikiText's validation pages.
    `controls` also trains the two simpler adapters that the verdict compares it with.
    """
    recipe = Recipe(tokens, steps, levels, seed)
    task = training_task(corpus, words, data_dir, recipe, controls=controls)
    return finish(training_steps(model, task), progress)


def training_steps(model: Model, task: TrainingTask) -> Generator[Progress, None, MqarAdapter]:
    yield Progress("Labelling the text")
    recipe, reader = task.recipe, Reader(model, task.words)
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


class _Run:
    def __init__(self, model: Model, task: TrainingTask, text: Labelled) -> None:
        self._model, self._recipe, self._text = model, task.recipe, text
        self._targets = Targets(text, task.words)
        shares = (_READING_SHARE if each == "linear-erasure" else 1 for each in task.variants)
        self._work = len(model.sites) * sum(shares)
        self._done, self._began = 0.0, time.monotonic()

    def train(self, variant: Variant) -> Generator[Progress, None, tuple[Weights, Curves]]:
        modules: list[nn.Module] = []
        curves = []

        def rewrite(site: int, inputs: Tensor) -> Tensor:
            outputs: Tensor = modules[site](inputs.float().cpu())
            return outputs.to(inputs)

        climb, sites = Climb(self._model, self._text.sequences), len(self._model.sites)
        for site in range(sites):
            label = f"Training {TITLES[variant]}: layer {site + 1} of {sites}"
            inputs = yield from self._part(label, _READING_SHARE, climb.inputs_at(site, rewrite))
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
