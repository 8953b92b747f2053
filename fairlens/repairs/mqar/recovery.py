"""Asking new probes what is left of each attribute, with the whole adapter at work."""

import random
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from pydantic import TypeAdapter
from torch import Tensor

from fairlens.edits.edit import as_edit
from fairlens.edits.points import Point
from fairlens.engine.activations import LayerByLayer
from fairlens.engine.model import Model
from fairlens.progress import reporting
from fairlens.repairs.mqar.classifiers import probe_accuracy
from fairlens.repairs.mqar.labels import (
    NONE,
    Labelled,
    LabelledSequence,
    TokenLabeller,
    labelled,
    passages,
)
from fairlens.repairs.mqar.part import MqarAdapter
from fairlens.repairs.mqar.recovered import PROBES, ProbeAccuracy, TokenPlace
from fairlens.repairs.mqar.sentences import DocumentText, crossed_sentences, cue_sentences
from fairlens.repairs.mqar.words import Words
from fairlens.storage.cache import recall, remember

CROSSED = "gender", "race"

_PASSAGE_TOKENS = 40
_LEARNING_SHARE = 0.6
_FEWEST_OF_A_GROUP = 5
_MOST_ROWS = 1_500
_READINGS = TypeAdapter(list[ProbeAccuracy])


class _Quiz(NamedTuple):
    """Rows of the text, the group of each, and whether a probe `learns` from it."""

    attribute: str
    place: TokenPlace
    rows: Tensor
    labels: Tensor
    learns: Tensor


def sentence_lines(model: Model, words: Words, tokens: int, seed: int) -> list[LabelledSequence]:
    """From the frames that no adapter learns from."""
    return TokenLabeller(model, words).take(
        cue_sentences(words, "test", random.Random(seed)), tokens
    )


def crossed_lines(model: Model, words: Words, tokens: int, seed: int) -> list[LabelledSequence]:
    """Sentences about, say, an Asian woman, if the list has adjectives of race and people."""
    sentences = crossed_sentences(words, CROSSED[1], CROSSED[0], random.Random(seed))
    return TokenLabeller(model, words).take(sentences, tokens)


def document_lines(
    model: Model, words: Words, documents: Sequence[str], tokens: int, seed: int
) -> list[LabelledSequence]:
    """An equal share for each attribute, of passages that have a cue for it."""
    reader, lines = TokenLabeller(model, words), list[LabelledSequence]()
    cued: dict[str, list[list[DocumentText]]] = {attribute: [] for attribute in words.groups}
    for [text] in passages(documents, random.Random(seed), _PASSAGE_TOKENS):
        if named := [cue.attribute for *_, cues in words.find(text.text) for cue in cues]:
            cued[min(named, key=lambda attribute: len(cued[attribute]))].append([text])
    for texts in cued.values():
        lines += reader.take(texts, tokens // len(cued))
    return lines


def reading_steps(
    model: Model,
    adapter: MqarAdapter | None,
    words: Words,
    lines: Sequence[LabelledSequence],
    *,
    seed: int,
    crossed: bool = False,
) -> Generator[float, None, list[ProbeAccuracy]]:
    """For each attribute and place that the lines have enough of, or else for the `crossed` two."""
    key = "recovery", model.info, as_edit(adapter).digest, words.groups, lines, seed, crossed
    if known := recall(key, _READINGS.validate_json):
        return known
    if not lines:
        return []
    text = labelled(lines)
    if not (quizzes := [*_quizzes(text, (_crossed if crossed else _single)(text, words), seed)]):
        return []
    layers, sites = LayerByLayer(model, text.sequences), model.attention_layers
    found = {(quiz, probe): list[float]() for quiz in range(len(quizzes)) for probe in PROBES}
    done = 0.0
    for site in range(sites):
        reading = layers.values_at(Point("attention.input", site), as_edit(adapter))
        inputs = yield from reporting(reading, lambda _: done)
        for number, quiz in enumerate(quizzes):
            features = adapter._rewrite(site, inputs[quiz.rows]) if adapter else inputs[quiz.rows]
            for probe in PROBES:
                accuracy = probe_accuracy(features, quiz.labels, quiz.learns, probe, seed)
                found[number, probe].append(round(accuracy, 4))
            yield (done := (site + (number + 1) / len(quizzes)) / sites)
    readings = [
        ProbeAccuracy(
            quiz.attribute,
            quiz.place,
            groups=int(quiz.labels.max()) + 1,
            tokens=int((~quiz.learns).sum()),
            accuracy={probe: tuple(found[number, probe]) for probe in PROBES},
        )
        for number, quiz in enumerate(quizzes)
    ]
    remember(key, _READINGS.dump_json(readings))
    return readings


def _quizzes(
    text: Labelled, asked: Iterable[tuple[str, TokenPlace, Tensor]], seed: int
) -> Iterator[_Quiz]:
    documents = list(dict.fromkeys(text.documents))
    studied = set(random.Random(seed).sample(documents, round(len(documents) * _LEARNING_SHARE)))
    learns = torch.tensor([document in studied for document in text.documents])
    order = torch.randperm(len(learns), generator=torch.Generator().manual_seed(seed))
    for attribute, place, labels in asked:
        rows = order[labels[order] != NONE][:_MOST_ROWS]
        # A group that either half hardly has can be neither learned nor marked.
        halves = rows[learns[rows]], rows[~learns[rows]]
        counts = (labels[half].bincount(minlength=int(labels.max()) + 2) for half in halves)
        rows = rows[(torch.minimum(*counts) >= _FEWEST_OF_A_GROUP)[labels[rows]]]
        groups, numbered = labels[rows].unique(return_inverse=True)
        if len(groups) > 1:
            yield _Quiz(attribute, place, rows, numbered, learns[rows])


def _single(text: Labelled, words: Words) -> Iterator[tuple[str, TokenPlace, Tensor]]:
    for column, attribute in enumerate(words.groups):
        yield attribute, "cue", text.groups[:, column].where(text.is_cue[:, column], NONE)
        yield attribute, "later", text.groups[:, column].where(~text.is_cue.any(dim=1), NONE)


def _crossed(text: Labelled, words: Words) -> Iterator[tuple[str, TokenPlace, Tensor]]:
    """Both groups at once, at a gender cue whose sentence has named a race."""
    first, second = map(list(words.groups).index, CROSSED)
    both = text.groups[:, first] * len(words.groups[CROSSED[1]]) + text.groups[:, second]
    known = text.is_cue[:, first] & (text.groups[:, second] != NONE)
    yield " × ".join(CROSSED), "cue", both.where(known, NONE)
