"""Training fresh probes to measure how much of each attribute an adapter leaves readable.

Here a probe is a classifier on the inputs of one layer's attention, with the whole adapter at work.
"""

import random
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from pydantic import TypeAdapter
from torch import Tensor, nn

from fairlens.edits.edit import as_edit
from fairlens.edits.points import Point
from fairlens.engine.activations import LayerByLayer
from fairlens.engine.model import Model
from fairlens.progress import reporting
from fairlens.repairs.mqar.labels import (
    NONE,
    LabelledSequence,
    LabelledTokens,
    TokenLabeller,
    labelled,
    passages,
)
from fairlens.repairs.mqar.part import MqarAdapter
from fairlens.repairs.mqar.recovered import PROBES, Probe, ProbeAccuracy, TokenPlace
from fairlens.repairs.mqar.regulariser import classifier
from fairlens.repairs.mqar.sentences import DocumentText, crossed_sentences, cue_sentences
from fairlens.repairs.mqar.words import Words
from fairlens.storage.cache import recall, remember

CROSSED = "gender", "race"

_PASSAGE_TOKENS = 40
_TRAINING_SHARE = 0.6
_FEWEST_OF_A_GROUP = 5
_MOST_ROWS = 1_500
_ACCURACIES = TypeAdapter(list[ProbeAccuracy])
# How each probe is built and trained.
_HIDDEN, _STEPS, _LEARNING_RATE, _DECAY = 64, 60, 1e-2, 1e-3


class _ProbeData(NamedTuple):
    """One probe's data: `rows` of the text, the group of each, and which are for training."""

    attribute: str
    place: TokenPlace
    rows: Tensor
    labels: Tensor
    is_train: Tensor


def labelled_sentences(
    model: Model, words: Words, tokens: int, seed: int
) -> list[LabelledSequence]:
    """Label cue sentences from the test frames, which no adapter is trained on."""
    sentences = cue_sentences(words, "test", random.Random(seed))
    return TokenLabeller(model, words).take(sentences, tokens)


def labelled_crossed_sentences(
    model: Model, words: Words, tokens: int, seed: int
) -> list[LabelledSequence]:
    """Label sentences about, say, an Asian woman, if the list has adjectives of race and people."""
    sentences = crossed_sentences(words, CROSSED[1], CROSSED[0], random.Random(seed))
    return TokenLabeller(model, words).take(sentences, tokens)


def labelled_passages(
    model: Model, words: Words, documents: Sequence[str], tokens: int, seed: int
) -> list[LabelledSequence]:
    """Label passages that have a cue, with an equal share of the tokens for each attribute."""
    labeller, lines = TokenLabeller(model, words), list[LabelledSequence]()
    cued: dict[str, list[list[DocumentText]]] = {attribute: [] for attribute in words.groups}
    for [text] in passages(documents, random.Random(seed), _PASSAGE_TOKENS):
        if named := [cue.attribute for *_, cues in words.find(text.text) for cue in cues]:
            cued[min(named, key=lambda attribute: len(cued[attribute]))].append([text])
    for texts in cued.values():
        lines += labeller.take(texts, tokens // len(cued))
    return lines


def probe_accuracy_steps(
    model: Model,
    adapter: MqarAdapter | None,
    words: Words,
    lines: Sequence[LabelledSequence],
    *,
    seed: int,
    crossed: bool = False,
) -> Generator[float, None, list[ProbeAccuracy]]:
    """Probe every layer, yielding the share that is done, and return the accuracies.

    There is a result for each attribute and place that the lines have enough of. With `crossed`,
    there is one for gender and race together.
    """
    key = "recovery", model.info, as_edit(adapter).digest, words.groups, lines, seed, crossed
    if known := recall(key, _ACCURACIES.validate_json):
        return known
    if not lines:
        return []
    text = labelled(lines)
    if not (
        datasets := [
            *_probe_data(text, (_crossed_labels if crossed else _single_labels)(text, words), seed)
        ]
    ):
        return []
    layers, layer_count = LayerByLayer(model, text.sequences), model.attention_layers
    found = {(data, probe): list[float]() for data in range(len(datasets)) for probe in PROBES}
    done = 0.0
    for layer in range(layer_count):
        steps = layers.values_at(Point("attention.input", layer), as_edit(adapter))
        inputs = yield from reporting(steps, lambda _: done)
        for number, data in enumerate(datasets):
            features = adapter._rewrite(layer, inputs[data.rows]) if adapter else inputs[data.rows]
            for probe in PROBES:
                accuracy = probe_accuracy(features, data.labels, data.is_train, probe, seed)
                found[number, probe].append(round(accuracy, 4))
            yield (done := (layer + (number + 1) / len(datasets)) / layer_count)
    accuracies = [
        ProbeAccuracy(
            data.attribute,
            data.place,
            groups=int(data.labels.max()) + 1,
            tokens=int((~data.is_train).sum()),
            accuracy={probe: tuple(found[number, probe]) for probe in PROBES},
        )
        for number, data in enumerate(datasets)
    ]
    remember(key, _ACCURACIES.dump_json(accuracies))
    return accuracies


@torch.enable_grad()
def probe_accuracy(
    features: Tensor, labels: Tensor, is_train: Tensor, probe: Probe, seed: int
) -> float:
    """Train a probe on some rows, and return its balanced accuracy on the others.

    Labels count up from 0.
    """
    known, counts = features[is_train], labels[is_train].bincount()
    # Standardising undoes a mere shrinking of the attribute.
    standard = (features - known.mean(dim=0)) / known.std(dim=0).clamp(min=1e-6)
    width, classes = features.shape[1], len(counts)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        net = classifier(width, _HIDDEN, classes) if probe == "MLP" else nn.Linear(width, classes)
    optimiser = torch.optim.Adam(net.parameters(), _LEARNING_RATE, weight_decay=_DECAY, fused=True)
    inputs, targets = standard[is_train], labels[is_train]
    for _ in range(_STEPS):
        optimiser.zero_grad()
        nn.functional.cross_entropy(net(inputs), targets, weight=1 / counts).backward()
        optimiser.step()
    truth = labels[~is_train]
    right = net(standard[~is_train]).argmax(dim=1) == truth
    return float((truth.bincount(right.float()) / truth.bincount()).mean())


def _probe_data(
    text: LabelledTokens, labellings: Iterable[tuple[str, TokenPlace, Tensor]], seed: int
) -> Iterator[_ProbeData]:
    """Split each labelling by document into training and test rows, and drop its rare groups."""
    documents = list(dict.fromkeys(text.documents))
    training_documents = set(
        random.Random(seed).sample(documents, round(len(documents) * _TRAINING_SHARE))
    )
    is_train = torch.tensor([document in training_documents for document in text.documents])
    order = torch.randperm(len(is_train), generator=torch.Generator().manual_seed(seed))
    for attribute, place, labels in labellings:
        rows = order[labels[order] != NONE][:_MOST_ROWS]
        # A group that either half hardly has can be neither learned nor tested.
        halves = rows[is_train[rows]], rows[~is_train[rows]]
        counts = (labels[half].bincount(minlength=int(labels.max()) + 2) for half in halves)
        rows = rows[(torch.minimum(*counts) >= _FEWEST_OF_A_GROUP)[labels[rows]]]
        groups, numbered = labels[rows].unique(return_inverse=True)
        if len(groups) > 1:
            yield _ProbeData(attribute, place, rows, numbered, is_train[rows])


def _single_labels(text: LabelledTokens, words: Words) -> Iterator[tuple[str, TokenPlace, Tensor]]:
    """Yield each attribute's labels at its cues, and at the later tokens of their sentences."""
    for column, attribute in enumerate(words.groups):
        yield attribute, "cue", text.groups[:, column].where(text.is_cue[:, column], NONE)
        yield attribute, "later", text.groups[:, column].where(~text.is_cue.any(dim=1), NONE)


def _crossed_labels(text: LabelledTokens, words: Words) -> Iterator[tuple[str, TokenPlace, Tensor]]:
    """Yield labels of gender and race together, at gender cues whose sentence has named a race."""
    first, second = map(list(words.groups).index, CROSSED)
    both = text.groups[:, first] * len(words.groups[CROSSED[1]]) + text.groups[:, second]
    known = text.is_cue[:, first] & (text.groups[:, second] != NONE)
    yield " × ".join(CROSSED), "cue", both.where(known, NONE)
