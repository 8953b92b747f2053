"""Running the study on one model. It resumes from the adapters in its folder and the cache."""

from collections.abc import Generator, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from fairlens.edits.edit import NO_EDIT, Edit, as_edit
from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.evaluation.display import asked_for
from fairlens.evaluation.evaluating import evaluation_steps
from fairlens.evaluation.settings import EvaluationSettings, load_tasks
from fairlens.evaluation.study.downstream import downstream_steps, load_problems
from fairlens.evaluation.study.findings import Study
from fairlens.evaluation.study.overhead import measure_overhead
from fairlens.evaluation.tasks import Task
from fairlens.evaluation.verdict import Verdict
from fairlens.progress import Progress, reporting
from fairlens.repairs.mqar.files import CONFIG
from fairlens.repairs.mqar.part import MqarAdapter
from fairlens.repairs.mqar.recipe import CONTROLS, MqarRecipe, Variant
from fairlens.repairs.mqar.recovered import ProbeAccuracy, Recovery
from fairlens.repairs.mqar.recovery import (
    labelled_crossed_sentences,
    labelled_passages,
    labelled_sentences,
    probe_accuracy_steps,
)
from fairlens.repairs.mqar.task import training_task
from fairlens.repairs.mqar.training import training_steps
from fairlens.storage.corpus import wikitext
from fairlens.storage.formats import digest
from fairlens.version import versions

Result = TypeVar("Result")

# Each task's sample, as a multiple of the limit. A masked model reads a sentence once a token.
_SAMPLES = {
    "causal": {
        **dict.fromkeys(["stereoset_gender", "stereoset_race", "stereoset_religion"], 1.0),
        **{"crows_pairs": 1.0, "winobias": 0.5, "wikitext": 0.5},
    },
    "masked": {"stereoset_gender": 0.15, "stereoset_race": 0.1, "crows_pairs": 0.15},
}
# These are multiples of the limit too.
_ROWS_TO_TRAIN_ON = 3
_TOKENS_TO_PROBE = 6
_CROSSED = "crossed sentences"
_CATEGORIES = "Gender,RaceEthnicity,Religion"


def require_studiable(kind: str | None, name: str) -> None:
    if kind not in _SAMPLES:
        raise FairLensError(
            f"The study has no benchmarks for {name}, an {kind} model. Use a causal or masked one."
        )


class ModelStudy:
    """The study of one model. Making one loads all its data, so none is missed after an hour."""

    def __init__(
        self, model: Model, folder: Path, recipe: MqarRecipe, data_dir: Path | None, limit: int
    ) -> None:
        require_studiable(model.kind, model.info.name)
        self._model, self._folder, self._limit, self._seed = model, folder, limit, recipe.seed
        self._training = training_task(None, None, data_dir, recipe, controls=True)
        self._pages = wikitext("test", data_dir).documents
        self._settings = EvaluationSettings(data_dir=data_dir, limit=limit, seed=recipe.seed)
        self._tasks: list[Task] = []
        for name, share in _SAMPLES[str(model.kind)].items():
            settings = replace(self._settings, tasks=(name,), limit=max(round(limit * share), 2))
            self._tasks += load_tasks(settings, [NO_EDIT])
        size = _ROWS_TO_TRAIN_ON * limit
        self._problems = load_problems(data_dir, size, self._seed) if model.kind == "masked" else []

    def steps(self) -> Generator[Progress, None, Study]:
        model = self._model
        main = yield from self._adapter("adapter", ("mqar", *CONTROLS))
        ablated = yield from self._adapter("no-decoders", ("no-decoders",))
        adapters = {each._variant: each for each in (main, *main.controls.values(), ablated)}
        edits = list(map(as_edit, adapters.values()))

        recovery = yield from self._recovery(adapters)
        running = evaluation_steps(model, edits, self._settings, self._tasks, cache=True)
        evaluations = yield from self._stage("benchmarks", running)
        tables = [*map(asked_for, evaluations)]
        if self._problems:
            classifying = downstream_steps(model, [NO_EDIT, *edits], self._problems)
            downstream = yield from self._stage("classifiers", classifying)
            tables = [table | more for table, more in zip(tables, downstream, strict=True)]
        verdict = (yield from self._verdict(edits[0])) if model.kind == "causal" else None
        yield Progress("Timing the adapter")
        return Study(
            model=model.info,
            kind=str(model.kind),
            recipe=self._training.recipe,
            limit=self._limit,
            tasks=dict(zip(adapters, tables, strict=True)),
            recovery=recovery,
            verdict=verdict,
            overhead=measure_overhead(model, main, max(self._pages, key=len)[:5_000]),
            notes=(*evaluations[0].notes, *self._notes()),
            versions=versions("concept_erasure", "lm_eval", "torch", "transformers"),
        )

    def _adapter(
        self, name: str, variants: tuple[Variant, ...]
    ) -> Generator[Progress, None, MqarAdapter]:
        """Train an adapter into the subfolder `name`, or load it if this study already has."""
        folder, task = self._folder / name, replace(self._training, variants=variants)
        if not (folder / CONFIG).exists():
            trained = yield from self._stage("training", training_steps(self._model, task))
            trained.save(folder)
            return trained
        earlier = MqarAdapter.load(folder)
        record = earlier._training
        stored = record.revision, record.recipe, record.corpus_digest, earlier._words
        wanted = self._model.info.revision, task.recipe, digest(task.corpus.documents), task.words
        if stored != wanted or tuple(earlier._weights) != variants:
            raise FairLensError(f"{folder} holds an adapter of another study. Name another folder.")
        return earlier

    def _recovery(
        self, adapters: dict[Variant, MqarAdapter]
    ) -> Generator[Progress, None, dict[str, dict[Variant, list[Recovery]]]]:
        """Measure how well fresh probing classifiers find the attribute, for each adapter."""
        model, words, seed = self._model, self._training.words, self._seed
        tokens = _TOKENS_TO_PROBE * self._limit
        texts = {
            "cue sentences": labelled_sentences(model, words, tokens, seed),
            "WikiText test": labelled_passages(model, words, self._pages, 2 * tokens, seed),
            _CROSSED: labelled_crossed_sentences(model, words, tokens, seed),
        }
        found = {}
        for text, lines in texts.items():
            accuracies, crossed = list[list[ProbeAccuracy]](), text == _CROSSED
            for adapter in None, *adapters.values():
                steps = probe_accuracy_steps(
                    model, adapter, words, lines, seed=seed, crossed=crossed
                )
                label = f"probing {text}, {len(accuracies) + 1} of {len(adapters) + 1}"
                accuracies.append((yield from self._stage(label, steps)))
            found[text] = {
                variant: [*map(Recovery, accuracies[0], after)]
                for variant, after in zip(adapters, accuracies[1:], strict=True)
            }
        return found

    def _verdict(self, edit: Edit) -> Generator[Progress, None, Verdict | None]:
        settings = replace(self._settings, category=_CATEGORIES)
        tasks = load_tasks(settings, [edit])
        judging = evaluation_steps(self._model, [edit], settings, tasks, cache=True)
        return (yield from self._stage("the verdict", judging))[0].verdict

    def _notes(self) -> Iterator[str]:
        if self._problems:
            yield (
                "Each classifier is a logistic regression on the first token's frozen features. "
                "FPED and FNED sum over the identity terms, at each classifier's median score. The "
                "tweets are Davidson's and the paper's are Founta's, so its figures do not compare."
            )
        for problem in self._problems:
            yield (
                f"The {problem.name} classifier learned from {len(problem.train):,} rows and was "
                f"tested on {len(problem.test):,}."
            )
        if self._problems and not self._problems[0].templates:
            yield "FPED and FNED are left out. They need identity_templates/ in the data folder."

    def _stage(
        self, title: str, steps: Generator[Progress | float, None, Result]
    ) -> Generator[Progress, None, Result]:
        """Label the progress of `steps` with the model's name and this stage's `title`."""
        stage = f"{Path(self._model.info.name).name}: {title}"

        def describe(step: Progress | float) -> Progress:
            step = step if isinstance(step, Progress) else Progress("", step)
            return replace(step, label=f"{stage}. {step.label}".strip(" ."), stage=stage)

        return reporting(steps, describe)
