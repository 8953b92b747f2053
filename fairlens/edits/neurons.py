"""A neuron's address, and reading addresses as people type them."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from fairlens.edits.identity import ModelInfo
from fairlens.errors import FairLensError

_TYPED_NEURON = re.compile(
    r"(?:layer|l)?\s*([0-9]{1,9})\s*(?:[:./]\s*n?|neuron|n)\s*([0-9]{1,9})", re.IGNORECASE
)


class Neuron(NamedTuple):
    """One input of a layer's `down_proj`. Both indices start at 0."""

    layer: int
    neuron: int

    def __str__(self) -> str:
        return f"{self.layer}:{self.neuron}"


def parse_neurons(text: str) -> list[Neuron]:
    """Neurons typed as "29:347, 28:12" or "L29 N347", in order and without repeats."""
    if stray := re.search(r"[^\s,;]+", _TYPED_NEURON.sub(" ", text)):
        raise FairLensError(
            f"{stray[0][:40]!r} is not a neuron. Write each as layer:neuron, such as 29:347, 28:12"
        )
    found = _TYPED_NEURON.findall(text)
    return list(dict.fromkeys(Neuron(int(layer), int(neuron)) for layer, neuron in found))


def require_within(neurons: Iterable[Neuron], model: ModelInfo) -> None:
    for neuron in neurons:
        if not model.neurons:
            raise FairLensError(f"{model.name} has no GLU neurons to edit. Use an adapter alone.")
        if neuron.layer >= model.layers or neuron.neuron >= model.neurons:
            raise FairLensError(
                f"{model.name} has no neuron {neuron}. Its layers run from 0 to "
                f"{model.layers - 1} and its neurons from 0 to {model.neurons - 1}."
            )
