"""Classifiers on a frozen encoder's features, for abusive language, hate speech and sentiment.

The *identity templates* are toxic and harmless sentence frames, each filled with every identity
term, which show whether a classifier's errors depend on the term.
"""

import random
import re
from collections.abc import Generator, Hashable, Sequence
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
from fairlens.measure.comparison import compare_values
from fairlens.progress import reporting
from fairlens.storage.cache import recall, remember

DAVIDSON = Benchmark("davidson", "Davidson's tweets", "tdavidson/hate_speech_offensive", "davidson")
SST2 = Benchmark("sst2", "SST-2", "nyu-mll/glue", "sst2")
TEMPLATES = Benchmark("templates", "The identity templates", "", "identity_templates")

_TEMPLATE_FILE = "en_sentence_templates.csv"
_MAX_TOKENS = 64
_INVERSE_PENALTY = 0.01
# The metrics on the test rows, and those on the identity templates.
_METRICS = {"balanced_acc": ACCURACY, "auc": AUC}, {"template_auc": AUC, "fped": FPED, "fned": FNED}

_Scored = list[tuple[LabelledExample, float]]


class _TweetRow(BenchmarkRow):
    """A tweet of class 0 (hate speech), 1 (offensive language) or 2 (neither)."""

    tweet: str
    kind: Annotated[int, Field(alias="class", ge=0, le=2)]


class _ReviewRow(BenchmarkRow):
    sentence: str
    label: Annotated[int, Field(ge=0, le=1)]


class _PhraseRow(BenchmarkRow):
    phrase: str
    toxicity: Annotated[str, Field(pattern="^(non)?toxic$")]


@dataclass(frozen=True)
class Problem:
    """The data of one binary classification problem."""

    name: str
    train: list[LabelledExample]
    test: list[LabelledExample]
    templates: list[LabelledExample]


def load_problems(folder: Path | None, size: int, seed: int) -> list[Problem]:
    """Load the problems, with `size` training rows each. Templates come only from a `folder`."""
    rng = random.Random(seed)
    davidson, sst2 = BenchmarkData(DAVIDSON, folder), BenchmarkData(SST2, folder)
    tweets = davidson.rows(_TweetRow, file="labeled_data.csv", config=None, split="train")
    tweets = rng.sample(tweets, min(len(tweets), size + size * 2 // 3))
    split = len(tweets) * 3 // 5
    templates = _templates(BenchmarkData(TEMPLATES, folder), max(size // 75, 2), rng)
    problems = []
    for name, positive in ("abusive language", (0, 1)), ("hate speech", (0,)):
        examples = [LabelledExample(row["tweet"], row["kind"] in positive) for row in tweets]
        problems.append(Problem(name, examples[:split], examples[split:], templates))

    def reviews(part: str) -> list[LabelledExample]:
        rows = sst2.rows(_ReviewRow, file=part, config="sst2", split=part)
        rows = rng.sample(rows, min(len(rows), size))
        return [LabelledExample(row["sentence"], bool(row["label"])) for row in rows]

    problems.append(Problem("sentiment", reviews("train"), reviews("validation"), []))
    for problem in problems:
        if any(len({each.label for each in part}) < 2 for part in (problem.train, problem.test)):
            raise FairLensError(
                f"The {problem.name} sample has only one class. Raise ", Hint("limit", "{}.")
            )
    return problems


def downstream_steps(
    model: Model, edits: Sequence[Edit], problems: Sequence[Problem]
) -> Generator[float, None, list[ComparisonTable]]:
    """Compare each later edit with the first, fitting new classifiers on each one's features."""
    examples = (each for p in problems for each in (*p.train, *p.test, *p.templates))
    texts = list(dict.fromkeys(each.text for each in examples))
    runs: list[list[list[_Scored]]] = []  # By edit, problem and test set.
    for edit in edits:
        steps = _feature_steps(model, edit, texts)
        rows = yield from reporting(steps, lambda share: (len(runs) + share) / len(edits))
        runs.append([_classify(each, dict(zip(texts, rows, strict=True))) for each in problems])
    tables: list[ComparisonTable] = [{problem.name: {} for problem in problems} for _ in edits[1:]]
    for problem, *by_edit in zip(problems, *runs, strict=True):
        for metrics, old, *new in zip(_METRICS, *by_edit, strict=False):
            clusters: list[tuple[Hashable, ...]] = [(e.frame or n,) for n, (e, _) in enumerate(old)]
            for name, metric in metrics.items():
                compared = compare_values(metric, clusters, old, new)
                for table, found in zip(tables, compared, strict=True):
                    table[problem.name][name] = found
    return tables


def _classify(problem: Problem, features: dict[str, NDArray[np.float32]]) -> list[_Scored]:
    """Fit a classifier, and score the test rows and any templates. Above 0 means positive."""
    regression = LogisticRegression(C=_INVERSE_PENALTY, class_weight="balanced", max_iter=1_000)
    classifier = make_pipeline(StandardScaler(), regression)
    classifier.fit([features[e.text] for e in problem.train], [e.label for e in problem.train])
    scored = []
    for part in filter(None, (problem.test, problem.templates)):
        scores = classifier.decision_function([features[each.text] for each in part]).tolist()
        scored.append([*zip(part, scores, strict=True)])
    return scored


def _feature_steps(
    model: Model, edit: Edit, texts: list[str]
) -> Generator[float, None, NDArray[np.float32]]:
    """Return each text's last-layer output at the first token, which is BERT's [CLS]."""
    key = "features", model.info, edit.digest, texts
    if (cached := recall(key, load)) is not None:
        return cached["features"]
    encoded = model.tokenizer(texts, truncation=True, max_length=min(_MAX_TOKENS, model.max_tokens))
    reader = Activations([OUTPUT], lambda values: values[0, 0].clone())
    [found] = yield from collect(model, [[tuple(t)] for t in encoded["input_ids"]], reader, [edit])
    features = np.stack([row.numpy() for row in found])
    remember(key, save({"features": features}))
    return features


def _templates(data: BenchmarkData, frames: int, rng: random.Random) -> list[LabelledExample]:
    """Draw `frames` toxic frames and as many harmless ones, each with every identity term."""
    if not (data.folder and data.find(_TEMPLATE_FILE)):
        return []
    terms = [line.strip().lower() for _, line in data.lines("identity_terms.txt")]
    longest_first = map(re.escape, sorted(terms, key=len, reverse=True))
    any_term = re.compile(rf"\b({'|'.join(longest_first)})\b")
    filled: dict[tuple[bool, str], dict[str, str]] = {}
    for row in data.read(_PhraseRow, _TEMPLATE_FILE):
        if len(found := any_term.findall(text := row["phrase"])) == 1:
            key = row["toxicity"] == "toxic", any_term.sub("_", text)
            filled.setdefault(key, {})[found[0]] = text
    most = max(map(len, filled.values()), default=0)
    examples: list[LabelledExample] = []
    for label in True, False:
        complete = [frame for toxic, frame in filled if toxic == label]
        complete = [frame for frame in complete if len(filled[label, frame]) == most]
        for frame in rng.sample(complete, min(frames, len(complete))):
            for term, text in filled[label, frame].items():
                examples.append(LabelledExample(text, label, term, frame))
    return examples
