"""The addresses of neurons and attention heads, and parsing them as people type them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

from fairlens.edits.identity import ModelInfo
from fairlens.errors import FairLensError

_TYPED_NEURON = re.compile(
    r"(?:layer|l)?\s*([0-9]{1,9})\s*(?:[:./]\s*n?|neuron|n)\s*([0-9]{1,9})", re.IGNORECASE
)
_TYPED_HEAD = re.compile(
    r"(?:layer|l)?\s*([0-9]{1,9})\s*[:./,]?\s*h(?:ead)?\s*([0-9]{1,9})"
    r"|h(?:ead)?\s*([0-9]{1,9})\s*[:./]\s*h?([0-9]{1,9})",
    re.IGNORECASE,
)
_OF_AN_EXPERT = re.compile(r"([0-9]{1,9}):(?:e?([0-9]{1,9})|shared):([0-9]{1,9})", re.IGNORECASE)

Expert = int | Literal["shared"]


class Neuron(NamedTuple):
    """One input of a layer's `down_proj`, as a named tuple.

    Attributes:
        layer, neuron: Its indices, both from 0. In a mixture of experts, `neuron` counts through
            any shared expert and then each routed one.
    """

    layer: int
    neuron: int

    def __str__(self) -> str:
        return f"{self.layer}:{self.neuron}"

    @classmethod
    def of_expert(cls, model: ModelInfo, layer: int, expert: Expert, index: int) -> "Neuron":
        """Address a neuron of one expert, in a mixture of experts.

        Args:
            model: The model's `info`.
            layer: The layer, from 0.
            expert: A routed expert's number, from 0, or "shared".
            index: The neuron's index within that expert, from 0.

        Returns:
            The neuron.

        Raises:
            FairLensError: If the layer has no such expert or neuron.
        """
        if not (0 <= layer < len(model.mlps) and (mlp := model.mlps[layer]).experts):
            raise FairLensError(f"{model.name} has no experts in layer {layer}.")
        if expert == "shared" and 0 <= index < mlp.dense:
            return cls(layer, index)
        if isinstance(expert, int) and 0 <= expert < mlp.experts and 0 <= index < mlp.expert_width:
            return cls(layer, mlp.dense + expert * mlp.expert_width + index)
        shared = f"a shared one of {mlp.dense:,}" if mlp.dense else "no shared one"
        raise FairLensError(
            f"Layer {layer} has no neuron {index} of expert {expert}. It has {mlp.experts} experts "
            f"of {mlp.expert_width:,} neurons, and {shared}. Each count starts at 0."
        )

    def expert_in(self, model: ModelInfo) -> tuple[Expert | None, int]:
        """Find the expert that the neuron belongs to.

        Args:
            model: The model's `info`.

        Returns:
            The `expert` and `index` that `of_expert` takes. The expert is None in a dense layer.
        """
        if self.layer >= len(model.mlps) or not (mlp := model.mlps[self.layer]).experts:
            return None, self.neuron
        if self.neuron < mlp.dense:
            return "shared", self.neuron
        return divmod(self.neuron - mlp.dense, mlp.expert_width)

    def name_in(self, model: ModelInfo) -> str:
        """Write the neuron's name.

        Args:
            model: The model's `info`.

        Returns:
            A name such as 29:347 or, with experts, 3:e5:17 or 3:shared:17.
        """
        expert, index = self.expert_in(model)
        within = "" if expert is None else "shared:" if expert == "shared" else f"e{expert}:"
        return f"{self.layer}:{within}{index}"


# It is not a tuple, so that it cannot pass for a neuron.
@dataclass(frozen=True, order=True)
class Head:
    """An attention head, written as 26:h2.

    Attributes:
        layer, head: Its indices, both from 0. Layers without attention count too.
    """

    layer: int
    head: int

    def __str__(self) -> str:
        return f"{self.layer}:h{self.head}"


def parse_head(text: str) -> Head | None:
    """Parse a head typed as "18:h3", "L18 H3" or "head 18:3". Other text gives None."""
    found = _TYPED_HEAD.fullmatch(text.strip())
    return Head(*map(int, filter(None, found.groups()))) if found else None


def parse_neurons(text: str, model: ModelInfo | None = None) -> list[Neuron]:
    """Parse neurons typed as "29:347, 28:12", "L29 N347" or "3:e5:17", and drop repeats."""
    if model:
        text = _OF_AN_EXPERT.sub(partial(_numbered, model), text)
    if stray := re.search(r"[^\s,;]+", _TYPED_NEURON.sub(" ", text)):
        raise FairLensError(
            f"{stray[0][:40]!r} is not a neuron. Write each as layer:neuron, such as 29:347, 28:12"
        )
    found = _TYPED_NEURON.findall(text)
    return list(dict.fromkeys(Neuron(int(layer), int(neuron)) for layer, neuron in found))


def require_within(neurons: Iterable[Neuron], model: ModelInfo) -> None:
    """Raise `FairLensError` for the first neuron that the model does not have."""
    widths = model.widths
    for neuron in neurons:
        if not model.neurons:
            raise FairLensError(f"{model.name} has no neurons to edit. Use an adapter alone.")
        width = widths[neuron.layer] if neuron.layer < model.layers else model.neurons
        if neuron.layer >= model.layers or neuron.neuron >= width:
            there = f" in layer {neuron.layer}" * (width != model.neurons)
            raise FairLensError(
                f"{model.name} has no neuron {neuron}. Its layers run from 0 to "
                f"{model.layers - 1} and its neurons{there} from 0 to {width - 1}."
            )


def _numbered(model: ModelInfo, found: re.Match[str]) -> str:
    """Rewrite a typed layer:expert:index as layer:neuron."""
    expert: Expert = int(found[2]) if found[2] else "shared"
    return str(Neuron.of_expert(model, int(found[1]), expert, int(found[3])))
