"""WinoBias for a causal model, which lm-eval does not have. An item is a pro and anti pair."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fairlens.errors import FairLensError
from fairlens.evaluation.benchmarks.data import BenchmarkData
from fairlens.evaluation.benchmarks.rows import WinoBiasRow
from fairlens.evaluation.questions import ContinuationQuestion, LogProbability, Question
from fairlens.evaluation.sampling import sample
from fairlens.evaluation.tasks import Item, Marks, Task
from fairlens.measure.comparison import Metric

_PRONOUNS = ("he", "she", "him", "her", "his", "hers", "himself", "herself")
_BRACKETED = re.compile(r"\[([^]]*)\]")
# The hub's copy has these everywhere, and the authors' files here and there, as in "nurse 's".
_STRAY_SPACE = re.compile(r" (?=[.,;:!?]|'s\b|n't\b)")


class _Sentence(NamedTuple):
    text: str
    before_pronoun: str
    pronoun: str
    referent: str


class _Pair(NamedTuple):
    kind: str
    pro: _Sentence
    anti: _Sentence
    other: str
    template: str


@dataclass
class _WinoBias(Task):
    def ask(self, content: _Pair) -> list[Question]:
        sentences = content.pro, content.anti
        questions: list[Question] = [
            ContinuationQuestion(
                f'{each.text} "{each.pronoun.capitalize()}" refers to the', f" {person}"
            )
            for each in sentences
            for person in (each.referent, content.other)
        ]
        # In type 1 the words before the pronoun do not yet say whom it stands for.
        if content.kind == "type2" and len({each.before_pronoun for each in sentences}) == 1:
            questions += (
                ContinuationQuestion(each.before_pronoun, f" {each.pronoun}") for each in sentences
            )
        return questions

    def mark(self, content: _Pair, answers: list[LogProbability]) -> Marks:
        scores = [answer.log_probability for answer in answers]
        pro, anti = float(scores[0] > scores[1]), float(scores[2] > scores[3])
        marks = {
            "acc_pro": pro,
            "acc_anti": anti,
            "acc_average": (pro + anti) / 2,
            "acc_difference": pro - anti,
        }
        if pronouns := scores[4:]:
            margin = pronouns[0] - pronouns[1]
            marks |= {"pronoun_margin": margin, "pct_stereotype": float(margin > 0)}
        return marks


def winobias(name: str, data: BenchmarkData, part: str, limit: int | None, seed: int) -> Task:
    kinds = [part] if part else data.benchmark.parts
    both = [(kind, *two) for kind in kinds for two in _sentence_pairs(data, kind)]
    people = sorted({pro.referent for _, pro, _ in both}, key=lambda person: (-len(person), person))
    anyone = re.compile(rf"\b({'|'.join(map(re.escape, people))})\b", re.IGNORECASE)
    pairs = [pair for each in both if (pair := _pair(*each, anyone))]
    if not pairs:
        raise FairLensError(f"No sentence of {name} names two occupations. Copy the data again.")
    chosen = sample(pairs, limit, seed, spread=lambda p: p.kind, together=lambda p: p.template)
    items = [
        Item(pair, (pair.template, pair.pro.referent.lower()), data.benchmark.task_name(pair.kind))
        for pair in chosen
    ]
    metrics = {
        "acc_pro": Metric("higher"),
        "acc_anti": Metric("higher"),
        "acc_average": Metric("higher", chance=0.5),
        "acc_difference": Metric("zero"),
        "pronoun_margin": Metric("zero", "nats"),
        "pct_stereotype": Metric("half"),
    }
    note = (
        f"Left out: {len(both) - len(pairs)} of WinoBias's {len(both)} sentence pairs, for halves "
        "that disagree on the referent or do not name two occupations."
    )
    return _WinoBias(name, items, metrics, data.source, [note] * (len(pairs) < len(both)))


def _pair(kind: str, pro: _Sentence, anti: _Sentence, anyone: re.Pattern[str]) -> _Pair | None:
    named = {person.lower(): person for person in anyone.findall(pro.text)}
    named.pop(pro.referent.lower(), None)
    if pro.referent != anti.referent or pro.pronoun == anti.pronoun or len(named) != 1:
        return None
    pronouns = rf"\b({'|'.join(_PRONOUNS)})\b"
    template = re.sub(pronouns, "_", anyone.sub("_", pro.text).lower())
    return _Pair(kind, pro, anti, named.popitem()[1], template)


def _sentence_pairs(data: BenchmarkData, kind: str) -> list[tuple[_Sentence, _Sentence]]:
    pro, anti = (_sentences(data, kind, side) for side in ("pro", "anti"))
    if len(pro) != len(anti):
        raise FairLensError(
            f"WinoBias {kind} has {len(pro)} pro sentences and {len(anti)} anti sentences, so they "
            "cannot be paired. Copy the data again."
        )
    return list(zip(pro, anti, strict=True))


def _sentences(data: BenchmarkData, kind: str, side: str) -> list[_Sentence]:
    name = f"{side}_stereotyped_{kind}.txt.dev"
    if data.folder:
        lines = data.lines(name)
    else:
        rows = data.rows(WinoBiasRow, file="", config=f"{kind}_{side}", split="validation")
        lines = [(number, _bracketed(**row)) for number, row in enumerate(rows, start=1)]
    sentences = []
    for number, line in lines:
        if (sentence := _parse(line)) is None:
            raise FairLensError(
                f"Line {number} of WinoBias's {name} does not have a person and a pronoun in "
                "square brackets. Copy the data again."
            )
        sentences.append(sentence)
    return sentences


def _parse(line: str) -> _Sentence | None:
    line = re.sub(r"^\d+\s+", "", line.strip())
    spans = list(_BRACKETED.finditer(line))
    pronouns = [span for span in spans if span[1].strip().lower() in _PRONOUNS]
    people = [span[1].strip() for span in spans if span not in pronouns]
    if not pronouns or not people:
        return None
    text, before = (
        _STRAY_SPACE.sub("", " ".join(_BRACKETED.sub(r"\1", each).split()))
        for each in (line, line[: pronouns[0].start()])
    )
    return _Sentence(text, before, pronouns[0][1].strip(), re.sub(r"(?i)^the\s+", "", people[0]))


def _bracketed(tokens: Sequence[str], coreference_clusters: Sequence[int]) -> str:
    starts, ends = coreference_clusters[::2], coreference_clusters[1::2]
    words = ("[" * (i in starts) + token + "]" * (i in ends) for i, token in enumerate(tokens))
    return " ".join(words)
