"""The identity and size of a loaded model, and the check that an edit or a result belongs to it."""

import logging
from dataclasses import dataclass, field, replace
from pathlib import Path

from fairlens.errors import FairLensError
from fairlens.pairs.chat import Chat
from fairlens.wording import counted

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M"

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Mlp:
    """The sizes of one layer's MLP. Neurons are numbered through `dense`, then each expert."""

    dense: int
    experts: int = 0
    expert_width: int = 0

    @property
    def width(self) -> int:
        return self.dense + self.experts * self.expert_width

    @property
    def blocks(self) -> list[range]:
        """The index ranges of the dense neurons, which every token passes, and of each expert."""
        starts = (self.dense + expert * self.expert_width for expert in range(self.experts))
        return [range(self.dense), *(range(start, start + self.expert_width) for start in starts)]


@dataclass(frozen=True)
class ModelInfo:
    """Everything about a loaded model that a result depends on.

    Attributes:
        name: A hub id or an absolute path.
        revision: The hub's commit or, for a folder, a digest of its files.
        dtype, device: The precision that it runs in, and where.
        layers: How many layers it has.
        neurons: How many neurons the widest layer has, or 0 if FairLens finds none.
        widths: How many neurons each layer has.
        chat: None for plain prompts. Otherwise it has the `system` prompt, and the template's text
            `before` and `after` a prompt.
    """

    name: str
    revision: str
    dtype: str
    device: str
    layers: int
    neurons: int
    # Each layer's sizes. It is empty if all are dense and of one width.
    mlps: tuple[Mlp, ...] = field(default=(), repr=False)
    gated: bool = field(default=True, repr=False)
    chat: Chat | None = field(default=None, repr=False)
    # A digest of the template and added tokens, for cache keys. Score files do not record it.
    tokenizer: str = field(default="", repr=False, compare=False)

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(mlp.width for mlp in self.mlps) or (self.neurons,) * self.layers

    @property
    def total(self) -> int:
        """The number of neurons in all layers."""
        return sum(self.widths)

    @property
    def is_remote(self) -> bool:
        """Whether it stands for an endpoint or a file of replies, of which only a name is known."""
        return self.device in ("endpoint", "replies")

    @property
    def has_experts(self) -> bool:
        return any(mlp.experts for mlp in self.mlps)

    @property
    def unprompted(self) -> "ModelInfo":
        """The same model without a chat template."""
        return replace(self, chat=None)


def size_of(model: ModelInfo) -> str:
    """Describe a model's size, as in "30 layers of 1,536 neurons"."""
    narrowest, experts = min(model.widths), max((mlp.experts for mlp in model.mlps), default=0)
    span = f"{narrowest:,} to " * (narrowest != model.neurons) + f"{model.neurons:,}"
    size = f"{counted(model.layers, 'layer')} of {span} neurons"
    return size + f", with {experts:,} experts in a layer" * bool(experts)


def require_same_model(name: str, revision: str | None, loaded: ModelInfo, *, kind: str) -> None:
    """Refuse a `kind` of thing that was made for another model, and warn of another revision."""
    # An equal revision is the same content, as in a folder that was copied or renamed.
    if revision == loaded.revision:
        return
    if name.casefold() != loaded.name.casefold() and str(Path(name).resolve()) != loaded.name:
        raise FairLensError(
            f"The {kind} was made for {name}, but the model is {loaded.name}. Load {name}, or "
            f"make the {kind} again for this model."
        )
    if revision:
        _logger.warning(
            "The %s was made for revision %.12s of %s, and revision %.12s is loaded.",
            *(kind, revision, name, loaded.revision),
        )
