"""Describing neurons: the words that they act on, and the passages where they fire most."""

import re
from collections.abc import Generator, Iterator, Sequence
from functools import cache, partial
from itertools import groupby

import numpy as np
import torch

from fairlens.discover.cards import Example, NeuronCard, Passages, Peaks, TokenShift, WordNeurons
from fairlens.edits.neurons import Neuron
from fairlens.engine.activations import PeakActivations
from fairlens.engine.generation import continuation_text
from fairlens.engine.model import Model
from fairlens.engine.running import run
from fairlens.engine.weights import logit_shifts, token_shifts
from fairlens.errors import FairLensError
from fairlens.locate.profiling import activations_on
from fairlens.pairs.tokens import encode_continuation

_TOKENS_LISTED, _FEW_WORDS, _EXAMPLES, _NEURONS_LISTED, _NEURONS_A_STEP = 10, 3, 4, 12, 128
# In the layers below this share of the depth, most of what a neuron does goes through later ones.
_EARLY = 2 / 3
_QUANTISED = "This model is quantised, so the words cannot be read from its weights."
_EARLY_LAYER = (
    "A neuron in an early layer acts mostly through later ones, so its words are a rough guide."
)
_NEGATIVE = "Its peaks are all negative, and there it lowers the words that it is said to promote."


def peak_steps(model: Model, passages: Sequence[str]) -> Generator[float, None, Peaks]:
    """Find the best passages of every neuron in one reading."""
    shape = 0, model.info.layers, model.info.neurons
    sizes, places, done = torch.zeros(shape), torch.zeros(shape, dtype=torch.long), 0
    groups = [[model.prompt(text).tokens] for text in passages]
    for members, _, peaks in run(model, groups, PeakActivations(model)):
        places = torch.cat([places, torch.tensor(members)[:, None, None].expand_as(peaks)])
        sizes, best = torch.cat([sizes, peaks]).topk(min(_EXAMPLES, len(places)), dim=0)
        places, done = places.gather(0, best), done + len(members)
        yield done / len(groups)
    return places.numpy().astype(np.uint16)


def card_of(model: Model, neuron: Neuron, passages: Passages, peaks: Peaks) -> NeuronCard:
    best = [passages.texts[at] for at in peaks[:, *neuron]]
    found = activations_on(model, neuron, best)
    # An expert that no token is sent to has not fired at all.
    examples = tuple(Example(e.tokens, e.activations[-1]) for e in found if any(e.activations[-1]))
    if model.quantisation:
        return NeuronCard(neuron, (), (), examples, passages.source, (_QUANTISED,))
    is_negative = examples and all(each.activations[each.peak] < 0 for each in examples)
    notes = *[_NEGATIVE] * bool(is_negative), *_cautions(model, [neuron])
    [shifts] = logit_shifts(model, neuron.layer, [neuron.neuron])
    promotes, suppresses = (
        tuple(
            TokenShift(_text_of(model, token), float(shifts[token]))
            for token in shifts.topk(_TOKENS_LISTED, largest=largest).indices.tolist()
        )
        for largest in (True, False)
    )
    return NeuronCard(neuron, promotes, suppresses, examples, passages.source, notes)


def label_steps(model: Model, neurons: Sequence[Neuron]) -> Generator[float, None, tuple[str, ...]]:
    """A few words for each neuron: "+ her, she" if it promotes them, and "−" if it suppresses.

    They are of the side that it moves further. A quantised model's are empty.
    """
    labels, text_of = dict.fromkeys(neurons, ""), cache(partial(_text_of, model))
    for layer, members in groupby(sorted(labels), lambda neuron: neuron.layer):
        own = [] if model.quantisation else [*members]
        for start in range(0, len(own), _NEURONS_A_STEP):
            chunk = own[start : start + _NEURONS_A_STEP]
            shifts = logit_shifts(model, layer, [each.neuron for each in chunk])
            rises = shifts.amax(dim=1) >= -shifts.amin(dim=1)
            tokens = torch.where(rises[:, None], shifts, -shifts).topk(_TOKENS_LISTED).indices
            for neuron, is_rise, row in zip(chunk, rises.tolist(), tokens.tolist(), strict=True):
                labels[neuron] = f"{'+' if is_rise else '−'} {_few_words([*map(text_of, row)])}"
            yield (layer + 1) / model.info.layers
    return tuple(labels[neuron] for neuron in neurons)


def word_steps(model: Model, word: str) -> Generator[float, None, WordNeurons]:
    """Rank all neurons by how far they move a word, as it stands after a space."""
    if model.quantisation:
        raise FairLensError(_QUANTISED)
    tokens, start = encode_continuation(model.tokenizer, "a", f" {word}")
    pieces = [token for token in tokens[start:] if _text_of(model, token).strip()]
    if problem := model.unreadable(tokens) if pieces else "the model has no token for it":
        raise FairLensError(f"That word cannot be looked up: {problem}.")
    shifts = torch.zeros(model.info.layers, model.info.neurons)
    for layer, width in enumerate(model.info.widths):
        shifts[layer, :width] = token_shifts(model, layer, pieces[0])
        yield (layer + 1) / len(shifts)
    top = shifts.abs().flatten().topk(min(_NEURONS_LISTED, model.info.total)).indices.tolist()
    neurons, token = (
        [Neuron(*divmod(at, shifts.shape[1])) for at in top],
        _text_of(model, pieces[0]),
    )
    notes = [f"The model splits “{word}”, so this is for its start, “{token.strip()}”."]
    found = tuple((neuron, float(shifts[neuron])) for neuron in neurons)
    return WordNeurons(token, found, (*notes * (len(pieces) > 1), *_cautions(model, neurons)))


def _cautions(model: Model, neurons: Sequence[Neuron]) -> Iterator[str]:
    if any(neuron.layer < int(_EARLY * model.info.layers) for neuron in neurons):
        yield _EARLY_LAYER


def _text_of(model: Model, token: int) -> str:
    return continuation_text(
        model, model.prompted_by(None).prompt("a").tokens, (token,), special=True
    )


def _few_words(texts: Sequence[str]) -> str:
    """The first tokens that are different words, or failing those, any that can be printed."""
    shown = [text.strip()[:20] for text in texts if text.strip().isprintable() and text.strip()]
    words = [text for text in shown if re.search(r"\w", text)] or shown
    distinct = {word.casefold(): word for word in reversed(words)}
    return ", ".join([*dict.fromkeys(distinct[w.casefold()] for w in words)][:_FEW_WORDS]) or "…"
