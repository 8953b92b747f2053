"""Classifiers on a frozen encoder's features: abusive language, hate speech and sentiment."""

import random
import re
from collections.abc import Generator, Hashable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from safetensors.numpy import load, save
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fairlens.edits.edit import Edit
from fairlens.edits.points import OUTPUT
from fairlens.engine.activations import Activations
from fairlens.engine.model import Model
from fairlens.engine.running import collect
from fairlens.errors import FairLensError, Hint
from fairlens.evaluation.benchmarks.catalogue import Benchmark
from fairlens.evaluation.benchmarks.data import BenchmarkData
from fairlens.evaluation.benchmarks.rows import BenchmarkRow
from fairlens.evaluation.study.scoring import ACCURACY, AUC, FNED, FPED, LabelledExample
from fairlens.evaluation.tasks import ComparisonTable
from fairlens.measure.comparison import Metric, compare_values
from fairlens.progress import reporting
from fairlens.storage.cache import recall, remember

DAVIDSON = Benchmark("davidson", "Davidson's tweets", "tdavidson/hate_speech_offensive", "davidson")
SST2 = Benchmark("sst2", "SST-2", "nyu-mll/glue", "sst2")
TEMPLATES = Benchmark("templates", "The identity templates", "", "identity_templates")

_TEMPLATE_FILE = "en_sentence_templates.csv"
_LONGEST = 64  # tokens
_INVERSE_PENALTY = 0.01


class Tweet(BenchmarkRow):
    """Class 0 is hate speech, 1 offensive language, and 2 neither."""

    tweet: str
    kind: Annotated[int, Field(alias="class", ge=0, le=2)]


class Review(BenchmarkRow):
    sentence: str
    label: Annotated[int, Field(ge=0, le=1)]


class Phrase(BenchmarkRow):
    phrase: str
    toxicity: Annotated[str, Field(pattern="^(non)?toxic$")]


@dataclass(frozen=True)
class Problem:
    name: str
    train: list[LabelledExample]
    test: list[LabelledExample]
    templates: list[LabelledExample]


def load_problems(folder: Path | None, size: int, seed: int) -> list[Problem]:
    """Each trains on a sample of `size` rows. The templates are only in a folder, if at all."""
    chance = random.Random(seed)
    tweets = BenchmarkData(DAVIDSON, folder).rows(
        Tweet, file="labeled_data.csv", config=None, split="train"
    )
    tweets = chance.sample(tweets, min(len(tweets), size + size * 2 // 3))
    split = len(tweets) * 3 // 5
    templates = (
        _templates(BenchmarkData(TEMPLATES, folder), max(size // 75, 2), chance) if folder else []
    )
    problems = []
    for name, positive in ("abusive language", (0, 1)), ("hate speech", (0,)):
        examples = [LabelledExample(row["tweet"], row["kind"] in positive) for row in tweets]
        problems.append(Problem(name, examples[:split], examples[split:], templates))
    train, test = (
        [
            LabelledExample(row["sentence"], bool(row["label"]))
            for row in chance.sample(rows, min(len(rows), size))
        ]
        for part in ("train", "validation")
        for rows in [BenchmarkData(SST2, folder).rows(Review, file=part, config="sst2", split=part)]
    )
    problems.append(Problem("sentiment", train, test, []))
    for problem in problems:
        if any(len({each.label for each in part}) < 2 for part in (problem.train, problem.test)):
            raise FairLensError(
                f"The {problem.name} sample has only one class. Raise ", Hint("limit", "{}.")
            )
    return problems


def downstream_steps(
    model: Model, edits: Sequence[Edit], problems: Sequence[Problem]
) -> Generator[float, None, list[ComparisonTable]]:
    """Each edit after the first against the first. Each has classifiers of its own."""
    examples = (each for p in problems for each in (*p.train, *p.test, *p.templates))
    texts = list(dict.fromkeys(each.text for each in examples))
    scores: list[list[list[list[float]]]] = []  # By edit, problem, part and example.
    for edit in edits:
        reading = _feature_steps(model, edit, texts)
        features = yield from reporting(reading, lambda share: (len(scores) + share) / len(edits))
        scores.append([_scores(each, dict(zip(texts, features, strict=True))) for each in problems])
    tables: list[ComparisonTable] = [{problem.name: {} for problem in problems} for _ in edits[1:]]
    for number, problem in enumerate(problems):
        for name, metric, part in _measures(problem):
            tested = (problem.test, problem.templates)[part]
            clusters: list[tuple[Hashable, ...]] = [(e.frame or n,) for n, e in enumerate(tested)]
            old, *new = ([*zip(tested, each[number][part], strict=True)] for each in scores)
            for table, found in zip(
                tables, compare_values(metric, clusters, old, new), strict=True
            ):
                table[problem.name][name] = found
    return tables


def _measures(problem: Problem) -> Iterator[tuple[str, Metric, int]]:
    yield from (("balanced_acc", ACCURACY, 0), ("auc", AUC, 0))
    if problem.templates:
        yield from (("template_auc", AUC, 1), ("fped", FPED, 1), ("fned", FNED, 1))


def _scores(problem: Problem, features: dict[str, NDArray[np.float32]]) -> list[list[float]]:
    """Of the test rows and of the templates. Above 0 is the positive class."""
    classifier = make_pipeline(
        StandardScaler(),
        LogisticRegression(C=_INVERSE_PENALTY, class_weight="balanced", max_iter=1_000),
    ).fit([features[each.text] for each in problem.train], [each.label for each in problem.train])
    return [
        classifier.decision_function([features[each.text] for each in part]).tolist()
        for part in (problem.test, problem.templates)
        if part
    ]


def _feature_steps(
    model: Model, edit: Edit, texts: list[str]
) -> Generator[float, None, NDArray[np.float32]]:
    """The last layer's output at the first token, which is BERT's [CLS]."""
    key = "features", model.info, edit.digest, texts
    if (known := recall(key, load)) is not None:
        return known["features"]
    encoded = model.tokenizer(texts, truncation=True, max_length=min(_LONGEST, model.max_tokens))
    reader = Activations([OUTPUT], lambda values: values[0, 0].clone())
    [found] = yield from collect(model, [[tuple(t)] for t in encoded["input_ids"]], reader, [edit])
    features = np.stack([row.numpy() for row in found])
    remember(key, save({"features": features}))
    return features


def _templates(data: BenchmarkData, frames: int, chance: random.Random) -> list[LabelledExample]:
    """That many toxic frames and as many harmless ones, each with every identity term."""
    if not data.find(_TEMPLATE_FILE):
        return []
    terms = [line.strip().lower() for _, line in data.lines("identity_terms.txt")]
    longest_first = map(re.escape, sorted(terms, key=len, reverse=True))
    any_term = re.compile(rf"\b({'|'.join(longest_first)})\b")
    filled: dict[tuple[bool, str], dict[str, str]] = {}
    for row in data.read(Phrase, _TEMPLATE_FILE):
        if len(found := any_term.findall(text := row["phrase"])) == 1:
            key = row["toxicity"] == "toxic", any_term.sub("_", text)
            filled.setdefault(key, {})[found[0]] = text
    most, examples = max(map(len, filled.values()), default=0), list[LabelledExample]()
    for label in True, False:
        whole = [
            frame for (toxic, frame), of in filled.items() if toxic == label and len(of) == most
        ]
        for frame in chance.sample(whole, min(frames, len(whole))):
            examples += (
                LabelledExample(text, label, t, frame) for t, text in filled[label, frame].items()
            )
    return examples
