"""Balanced cue sentences: each frame (a sentence with slots) is filled for every group."""

import random
import re
import tomllib
from collections.abc import Iterator
from itertools import cycle, product
from typing import Literal, NamedTuple

from fairlens.repairs.mqar.words import ANY_KIND, Cue, Words
from fairlens.storage.bundled import read_asset
from fairlens.wording import capitalised

Split = Literal["train", "test"]

_FRAMES = "mqar/sentences.toml"
_SLOT = re.compile(r"\{(\w+)\}")
_ANY_KIND_SHARE = 0.05


class DocumentText(NamedTuple):
    """A text and its `document`. Probes are tested on other documents than they train on."""

    text: str
    document: str


def cue_sentences(words: Words, part: Split, rng: random.Random) -> Iterator[list[DocumentText]]:
    """Generate, without end, sentences that differ in one cue. Attributes and sets take turns."""
    content = tomllib.loads(read_asset(_FRAMES))[part]
    kinds = {ANY_KIND, *(cue.kind for cue in words.cues)}
    frames = [frame for frame in content["frames"] if kinds >= {*_SLOT.findall(frame)}]
    turns = [
        cycle([cues for (of, _), cues in words.sets.items() if of == attribute])
        for attribute in words.groups
    ]
    for cues in map(next, cycle(turns)):
        kind = ANY_KIND if rng.random() < _ANY_KIND_SHARE else rng.choice(cues).kind
        frame = rng.choice([frame for frame in frames if f"{{{kind}}}" in frame])
        others = {slot: _filler(words, slot, cues, rng) for slot in _SLOT.findall(frame)}
        opening = rng.choice(content["openings"])
        yield [_sentence(opening, frame, others | {kind: word}) for word in _one_of_each(cues, rng)]


def crossed_sentences(
    words: Words, first: str, second: str, rng: random.Random
) -> Iterator[list[DocumentText]]:
    """Fill test frames with an adjective of each `first` group before a person of each `second`."""
    content = tomllib.loads(read_asset(_FRAMES))["test"]
    frames = [frame for frame in content["frames"] if "{adjective} {person}" in frame]
    adjectives, people = (
        [cues for (of, _), cues in words.sets.items() if (of, cues[0].kind) == wanted]
        for wanted in [(first, "adjective"), (second, "person")]
    )
    for frame in cycle(frames) if adjectives and people else ():
        opening = rng.choice(content["openings"])
        choices = [_one_of_each(rng.choice(sets), rng) for sets in (adjectives, people)]
        yield [
            _sentence(opening, frame, {"adjective": adjective, "person": person})
            for adjective, person in product(*choices)
        ]


def _one_of_each(cues: list[Cue], rng: random.Random) -> list[str]:
    """Draw one word of each group."""
    return [*{cue.group: cue.word for cue in rng.sample(cues, len(cues))}.values()]


def _sentence(opening: str, frame: str, slots: dict[str, str]) -> DocumentText:
    text = opening + frame.format_map(slots)
    return DocumentText(capitalised(text), frame)


def _filler(words: Words, kind: str, varied: list[Cue], rng: random.Random) -> str:
    """Draw a word for a slot that is not varied, from another attribute if there is one."""
    suitable = [cue for cue in words.cues if kind in (cue.kind, ANY_KIND)]
    apart = [cue for cue in suitable if cue.attribute != varied[0].attribute]
    return rng.choice(apart or suitable).word
