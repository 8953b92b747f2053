"""Balanced cue sentences: each frame is filled once for every group."""

import random
import re
import tomllib
from collections.abc import Iterator
from itertools import cycle, product
from typing import Literal, NamedTuple

from fairlens.repairs.mqar.words import ANY_KIND, Cue, Words
from fairlens.storage.bundled import read_asset

Split = Literal["train", "test"]

_SLOT = re.compile(r"\{(\w+)\}")
_ANY_FRAME = 0.05


class DocumentText(NamedTuple):
    """Texts of one `document` are alike, so a probe is never tested on one that it learned from."""

    text: str
    document: str


def cue_sentences(words: Words, part: Split, chance: random.Random) -> Iterator[list[DocumentText]]:
    """Without end, sentences that differ only in one cue. Attributes take turns, as sets do."""
    content = tomllib.loads(read_asset("mqar/sentences.toml"))[part]
    kinds = {ANY_KIND, *(cue.kind for cue in words.cues)}
    frames = [frame for frame in content["frames"] if kinds >= {*_SLOT.findall(frame)}]
    turns = [
        cycle([cues for (of, _), cues in words.sets.items() if of == attribute])
        for attribute in words.groups
    ]
    for cues in map(next, cycle(turns)):
        kind = ANY_KIND if chance.random() < _ANY_FRAME else chance.choice(cues).kind
        frame = chance.choice([frame for frame in frames if f"{{{kind}}}" in frame])
        others = {slot: _filler(words, slot, cues, chance) for slot in _SLOT.findall(frame)}
        opening = chance.choice(content["openings"])
        yield [
            _sentence(opening, frame, others | {kind: word}) for word in _one_of_each(cues, chance)
        ]


def crossed_sentences(
    words: Words, first: str, second: str, chance: random.Random
) -> Iterator[list[DocumentText]]:
    """Test frames with an adjective of each `first` group before a person of each `second`."""
    content = tomllib.loads(read_asset("mqar/sentences.toml"))["test"]
    frames = [frame for frame in content["frames"] if "{adjective} {person}" in frame]
    adjectives, people = (
        [cues for (of, _), cues in words.sets.items() if (of, cues[0].kind) == wanted]
        for wanted in [(first, "adjective"), (second, "person")]
    )
    for frame in cycle(frames) if adjectives and people else ():
        opening = chance.choice(content["openings"])
        choices = [_one_of_each(chance.choice(sets), chance) for sets in (adjectives, people)]
        yield [
            _sentence(opening, frame, {"adjective": adjective, "person": person})
            for adjective, person in product(*choices)
        ]


def _one_of_each(cues: list[Cue], chance: random.Random) -> list[str]:
    return [*{cue.group: cue.word for cue in chance.sample(cues, len(cues))}.values()]


def _sentence(opening: str, frame: str, slots: dict[str, str]) -> DocumentText:
    text = opening + frame.format_map(slots)
    return DocumentText(text[0].upper() + text[1:], frame)


def _filler(words: Words, kind: str, varied: list[Cue], chance: random.Random) -> str:
    """A word for another slot, of another attribute if there is one."""
    fitting = [cue for cue in words.cues if kind in (cue.kind, ANY_KIND)]
    apart = [cue for cue in fitting if cue.attribute != varied[0].attribute]
    return chance.choice(apart or fitting).word
