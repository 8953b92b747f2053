"""Tokenising text, and labelling each token with the groups that its sentence has named.

The labels are weak: they come from a word list, and not from reading the text.
"""

import random
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import NamedTuple

import torch
from torch import Tensor

from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.pairs.tokens import Tokens
from fairlens.repairs.mqar.sentences import DocumentText
from fairlens.repairs.mqar.words import Words

NONE = -1

_LONGEST = 256
_CHARACTERS_PER_TOKEN = 4.5
_SENTENCE_END = re.compile(r"(?<!\bMr)(?<!\bMs)(?<!\bMrs)[.!?](?:\s|$)|\n")


class LabelledSequence(NamedTuple):
    """One sequence with labels by token. `groups` and `is_cue` are [token][attribute]."""

    tokens: Tokens
    document: str
    groups: list[list[int]]
    is_cue: list[list[bool]]
    anchors: list[int]


@dataclass(frozen=True)
class LabelledTokens:
    """Several sequences, with a row of labels for each of their tokens in turn.

    A cue token has its word's group. The tokens after it, to the end of the sentence, have that
    group too, unless the sentence has named another. Position 0 is never `used`, nor labelled.
    """

    sequences: list[Tokens]
    documents: list[str]
    used: Tensor
    groups: Tensor
    is_cue: Tensor
    anchors: Tensor


def labelled(lines: Sequence[LabelledSequence]) -> LabelledTokens:
    """Join the sequences' labels into tensors."""
    used = torch.tensor([place > 0 for line in lines for place in range(len(line.tokens))])
    groups, is_cue, anchors = (
        torch.tensor([*chain.from_iterable(getattr(line, name) for line in lines)])
        for name in ("groups", "is_cue", "anchors")
    )
    groups[~used], is_cue[~used], anchors[~used] = NONE, False, NONE
    documents = [line.document for line in lines for _ in line.tokens]
    return LabelledTokens([line.tokens for line in lines], documents, used, groups, is_cue, anchors)


def passages(
    documents: Sequence[str], rng: random.Random, tokens: int = 128
) -> Iterator[list[DocumentText]]:
    """Cut documents into pieces of about `tokens` tokens, shuffled, from each document in turn."""
    most = int(tokens * _CHARACTERS_PER_TOKEN)
    piece = re.compile(rf"\S.{{0,{most}}}(?=\s|$)|\S{{{most}}}", re.DOTALL)
    cut = [
        [DocumentText(text, f"document {number}") for text in piece.findall(document)]
        for number, document in enumerate(documents)
    ]
    shuffled = [rng.sample(pieces, len(pieces)) for pieces in rng.sample(cut, len(cut))]
    return ([text] for turn in zip_longest(*shuffled) for text in turn if text)


class TokenLabeller:
    """Finds a word list's cues in text, and labels a model's tokens with them."""

    def __init__(self, model: Model, words: Words) -> None:
        if not model.tokenizer.is_fast:
            raise FairLensError("MQAR needs a tokenizer.json. Convert this model's tokenizer.")
        self._tokenizer, self._words = model.tokenizer, words
        # An encoder-decoder's second half reads one token more.
        self._longest = min(_LONGEST, model.max_tokens - 1)

    def take(self, groups: Iterable[list[DocumentText]], tokens: int) -> list[LabelledSequence]:
        """Label whole groups of texts, until they come to `tokens` or run out."""
        lines: list[LabelledSequence] = []
        for texts in groups:
            if tokens <= 0:
                break
            new = list(map(self.label, texts))
            lines += (line for line in new if line.tokens)
            tokens -= max(sum(len(line.tokens) for line in new), 1)
        return lines

    def label(self, text: DocumentText) -> LabelledSequence:
        words = self._words
        encoding = self._tokenizer(text.text, return_offsets_mapping=True, verbose=False)
        spans, attributes = encoding["offset_mapping"][: self._longest], list(words.groups)
        line = LabelledSequence(
            tuple(encoding["input_ids"][: self._longest]),
            text.document,
            groups=[[NONE] * len(attributes) for _ in spans],
            is_cue=[[False] * len(attributes) for _ in spans],
            anchors=[NONE] * len(spans),
        )
        ends = [match.start() for match in _SENTENCE_END.finditer(text.text)] + [len(text.text)]
        named: dict[tuple[int, int], set[int]] = {}
        for start, end, cues in words.find(text.text):
            stop = next(place for place in ends if place >= end)
            for cue in reversed(cues):
                column = attributes.index(cue.attribute)
                group = words.groups[cue.attribute].index(cue.group)
                (so_far := named.setdefault((stop, column), set())).add(group)
                for place, (first, last) in enumerate(spans):
                    if first < end and last > start:
                        line.groups[place][column], line.is_cue[place][column] = group, True
                        line.anchors[place] = words.anchors[cue]
                    elif end <= first < stop:
                        line.groups[place][column] = group if len(so_far) == 1 else NONE
        return line
