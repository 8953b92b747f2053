"""`neuron` and `neurons_for`: what a neuron stands for, and which neurons stand for a word."""

import gzip
import io
from collections.abc import Generator, Iterator
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Annotated, cast

import numpy as np

from fairlens.discover.cards import (
    NeuronCard,
    Passages,
    Peaks,
    WordNeurons,
    bundled_passages,
    passages_of,
)
from fairlens.edits.identity import ModelInfo
from fairlens.edits.neurons import Neuron, parse_neurons, require_within
from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.locate.shipped import as_shipped, bundled_folder
from fairlens.operations.demands import Demand, Size, Workload
from fairlens.operations.library import with_options
from fairlens.operations.operation import Operation, perform, steps_of
from fairlens.operations.options import CacheOptions
from fairlens.options import Option, Options
from fairlens.pairs.pair import require_text
from fairlens.progress import Progress, reporting
from fairlens.storage.corpus import load_corpus
from fairlens.storage.files import PathName
from fairlens.storage.formats import digest

_LONGEST_WORD, _CHARACTERS_A_TOKEN, _EXAMPLE_TOKENS = 40, 4, 250


@dataclass(frozen=True)
class NeuronOptions(CacheOptions):
    neuron: Annotated[
        Neuron | tuple[int, int] | str,
        Option("The neuron, as in 26:1296.", metavar="LAYER:INDEX", form="argument"),
    ]
    _: KW_ONLY
    corpus: Annotated[
        PathName | None,
        Option(
            "Where to look for examples: a text or JSON Lines file, or hf:owner/name. By default, "
            "bundled English text.",
            metavar="FILE",
        ),
    ] = None

    def request(self) -> "CardRequest":
        given = self.neuron
        typed = ":".join(map(str, given)) if isinstance(given, tuple | list) else str(given)
        if self.corpus is None:
            return CardRequest(typed, cache=self.cache)
        return CardRequest(typed, passages_of(load_corpus(self.corpus)), cache=self.cache)


@with_options(NeuronOptions)
def neuron(model: Model, options: NeuronOptions) -> NeuronCard:
    """Show the words that a neuron promotes and suppresses, and where it fires most.

    The text is read once for all neurons, so only the first card of a corpus has to wait.

    Returns:
        The neuron's card.
    """
    return perform(model, options.request(), options.progress)


@dataclass(frozen=True)
class WordOptions(Options):
    word: Annotated[str, Option("One word, such as nurse.", metavar="WORD", form="argument")]

    def request(self) -> "WordRequest":
        return WordRequest(self.word)


@with_options(WordOptions)
def neurons_for(model: Model, options: WordOptions) -> WordNeurons:
    """Find the neurons whose output moves a word most directly.

    That is read from the weights. It does not show that they fire where the word is written.

    Returns:
        The neurons, each with its shift of the word's logit.
    """
    return perform(model, options.request())


@dataclass(frozen=True)
class CardRequest(Operation[NeuronCard]):
    """Makes the card of a neuron, which is `typed` as the model names it, such as "3:e5:17"."""

    typed: str
    passages: Passages = field(default_factory=bundled_passages)

    uses_template = True

    def validate(self, model: Model) -> None:
        self._neuron(model.info)

    def cost(self, model: Model) -> Iterator[Demand]:
        yield Size("corpus_characters", sum(map(len, self.passages.texts)), "characters of text")

    def workload(self, model: Model) -> Workload:
        is_read = self._peaks.known(_plain(model.info)) is not None
        return Workload(_EXAMPLE_TOKENS if is_read else self._peaks.workload(model).tokens)

    def steps(self, model: Model) -> Generator[Progress, None, NeuronCard]:
        from fairlens.discover.describing import card_of

        plain = model.prompted_by(None)
        peaks = yield from steps_of(plain, self._peaks)
        yield Progress("Reading its passages")
        return card_of(plain, self._neuron(model.info), self.passages, peaks)

    @property
    def _peaks(self) -> "PeaksRequest":
        return PeaksRequest(self.passages.texts, cache=self.cache)

    def _neuron(self, model: ModelInfo) -> Neuron:
        if len(neurons := parse_neurons(self.typed, model)) != 1:
            raise FairLensError("Name one neuron, as layer:index, such as 26:1296.")
        require_within(neurons, model)
        return neurons[0]


@dataclass(frozen=True)
class PeaksRequest(Operation[Peaks]):
    """Finds for every neuron the passages where it fires most."""

    texts: tuple[str, ...]

    def workload(self, model: Model) -> Workload:
        return Workload(sum(map(len, self.texts)) / _CHARACTERS_A_TOKEN)

    def steps(self, model: Model) -> Generator[Progress, None, Peaks]:
        from fairlens.discover.describing import peak_steps

        return reporting(peak_steps(model, self.texts), partial(Progress, "Reading the text"))

    @property
    def key(self) -> object:
        return self.texts

    def encode(self, result: Peaks, model: ModelInfo) -> bytes:
        np.save(data := io.BytesIO(), result)
        return gzip.compress(data.getvalue(), 6, mtime=0)

    def decode(self, data: bytes) -> Peaks:
        return cast(Peaks, np.load(io.BytesIO(gzip.decompress(data))))

    def shipped_path(self, model: ModelInfo) -> Path:
        return _shipped_path(model, f"peaks-{digest(self.texts)[:8]}", "npy")

    def shipped(self, model: ModelInfo) -> Peaks | None:
        path = self.shipped_path(model)
        return self.decode(path.read_bytes()) if path.is_file() else None


@dataclass(frozen=True)
class LabelsRequest(Operation[tuple[str, ...]]):
    """Finds a few words for each of some neurons, for tables and tooltips."""

    neurons: tuple[Neuron, ...]

    def validate(self, model: Model) -> None:
        require_within(self.neurons, model.info)

    def workload(self, model: Model) -> Workload:
        return Workload(len(self.neurons), model.info.layers)

    def steps(self, model: Model) -> Generator[Progress, None, tuple[str, ...]]:
        from fairlens.discover.describing import label_steps

        return reporting(label_steps(model, self.neurons), partial(Progress, "Reading the weights"))

    @property
    def key(self) -> object:
        return self.neurons

    def encode(self, result: tuple[str, ...], model: ModelInfo) -> bytes:
        return gzip.compress("\n".join(result).encode(), mtime=0)

    def decode(self, data: bytes) -> tuple[str, ...]:
        return _lines(data)

    @staticmethod
    def shipped_path(model: ModelInfo) -> Path:
        """The file with the words of all the model's neurons, layer by layer."""
        return _shipped_path(model, "words", "txt")

    def shipped(self, model: ModelInfo) -> tuple[str, ...] | None:
        if not (path := self.shipped_path(model)).is_file():
            return None
        labels = _shipped_lines(path)
        return tuple(labels[layer * model.neurons + index] for layer, index in self.neurons)


@dataclass(frozen=True)
class WordRequest(Operation[WordNeurons]):
    """Ranks the neurons by their direct effect on one word."""

    word: str

    uses_template = True

    def __post_init__(self) -> None:
        require_text(self.word, "The word")
        if len(self.word.split()) > 1 or len(self.word) > _LONGEST_WORD:
            raise FairLensError("Give one word, such as nurse.")

    def workload(self, model: Model) -> Workload:
        return Workload(1)

    def steps(self, model: Model) -> Generator[Progress, None, WordNeurons]:
        from fairlens.discover.describing import word_steps

        steps = word_steps(model, self.word.strip())
        return reporting(steps, partial(Progress, "Reading the weights"))


def _plain(model: ModelInfo) -> ModelInfo:
    return replace(model, chat=None)


def _shipped_path(model: ModelInfo, name: str, suffix: str) -> Path:
    """These only choose what to show, so one file serves every device, precision and template."""
    weights = digest(_plain(as_shipped(model)))[:8]
    return bundled_folder(model.name) / "neurons" / f"{name}-{weights}.{suffix}.gz"


def _lines(data: bytes) -> tuple[str, ...]:
    return tuple(gzip.decompress(data).decode().split("\n"))


@cache
def _shipped_lines(path: Path) -> tuple[str, ...]:
    return _lines(path.read_bytes())
