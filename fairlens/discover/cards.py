"""A neuron's card, and the passages that it draws on. `describing` computes it, and needs torch."""

import json
import re
import textwrap
from dataclasses import dataclass
from functools import cache
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from fairlens.edits.neurons import Neuron
from fairlens.pairs.pair import CATEGORIES
from fairlens.pairs.passages import bundled_documents
from fairlens.storage.bundled import read_asset
from fairlens.storage.corpus import Corpus
from fairlens.wording import counted

MAX_PASSAGES = 2_000

_PASSAGE_CHARACTERS = 240
_SENTENCE = re.compile(r"\S.*?(?:[.!?](?=\s)|[\u3002\uff01\uff1f]|$)", re.MULTILINE)

# For each neuron, the indices of the passages where it fires most: [rank, layer, neuron].
Peaks = NDArray[np.uint16]


@dataclass(frozen=True)
class TokenShift:
    """A `token`, and how far a neuron moves its `logit` from the mean of all tokens'."""

    token: str
    logit: float


@dataclass(frozen=True)
class Example:
    """A passage's `tokens`, and a neuron's `activations` on them."""

    tokens: tuple[str, ...]
    activations: tuple[float, ...]

    @property
    def peak(self) -> int:
        """Where the activation is largest in size, apart from on the first token."""
        sizes = [*map(abs, self.activations)]
        return max(range(1, len(sizes)), key=sizes.__getitem__, default=0)


@dataclass(frozen=True)
class NeuronCard:
    """What a neuron does to the next word, and where it fires.

    Attributes:
        neuron: The neuron.
        promotes, suppresses: Each `token` whose `logit` a positive activation raises or lowers
            most. A negative one does the reverse. Both are empty for a quantised model.
        examples: The passages where its activation is largest in size, each with its `tokens` and
            `activations`.
        source: The text that the examples were sought in.
        notes: How far the words can be trusted, or why there are none.
    """

    neuron: Neuron
    promotes: tuple[TokenShift, ...]
    suppresses: tuple[TokenShift, ...]
    examples: tuple[Example, ...]
    source: str
    notes: tuple[str, ...]


@dataclass(frozen=True)
class WordNeurons:
    """The neurons that act most directly on a word.

    Attributes:
        token: The token that was looked up, which for a long word is only its start.
        neurons: Each neuron with its shift of that token's logit, the largest in size first. One
            with a negative shift promotes the word when its activation is negative.
        notes: How far the list can be trusted.
    """

    token: str
    neurons: tuple[tuple[Neuron, float], ...]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Passages:
    """The `texts` among which a card's examples are sought, and a phrase for their `source`."""

    texts: tuple[str, ...]
    source: str


@cache
def bundled_passages() -> Passages:
    neutral = json.loads(read_asset("neutral/en.json"))
    about_groups = chain(*map(bundled_documents, CATEGORIES))
    texts = passages_of(Corpus("", (*about_groups, *neutral["named"], *neutral["fit"]))).texts
    return Passages(texts, f"{len(texts):,} bundled, model-written English passages")


def passages_of(corpus: Corpus) -> Passages:
    """A corpus as sentences, of which long ones are cut and at most `MAX_PASSAGES` are taken."""
    sentences = [each for document in corpus.documents for each in _SENTENCE.findall(document)]
    step = -(-len(sentences) // MAX_PASSAGES)
    pieces = (textwrap.wrap(each, _PASSAGE_CHARACTERS) for each in sentences[::step])
    texts = tuple(dict.fromkeys(chain.from_iterable(pieces)))
    step_of_pieces = -(-len(texts) // MAX_PASSAGES)
    sample = "an even sample of " * (max(step, step_of_pieces) > 1)
    texts = texts[::step_of_pieces]
    return Passages(texts, f"{sample}{counted(len(texts), 'passage')} of {corpus.name}")
