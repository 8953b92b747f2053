"""Which model is loaded, and whether something made earlier belongs to it."""

import logging
from dataclasses import dataclass, field, replace
from pathlib import Path

from fairlens.errors import FairLensError
from fairlens.pairs.chat import Chat

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M"

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Mlp:
    """One layer's neurons: first the `dense` ones that every token passes, then each expert's."""

    dense: int
    experts: int = 0
    expert_width: int = 0

    @property
    def width(self) -> int:
        return self.dense + self.experts * self.expert_width

    @property
    def blocks(self) -> list[range]:
        """The dense neurons, and then each expert's."""
        starts = (self.dense + expert * self.expert_width for expert in range(self.experts))
        return [range(self.dense), *(range(start, start + self.expert_width) for start in starts)]


@dataclass(frozen=True)
class ModelInfo:
    """Everything about a loaded model that a result depends on.

    `name` is a hub id or an absolute path. `revision` is the hub's commit or, for a folder, a
    digest of its files. `neurons` counts those of the widest layer, and is 0 if FairLens finds
    none. `mlps` describes each layer, unless all are dense and of one width. `chat` is None for
    plain prompts. `tokenizer` is a digest of its template and added tokens, which tells cached
    results apart. It is no part of equality, since score files do not record it.
    """

    name: str
    revision: str
    dtype: str
    device: str
    layers: int
    neurons: int
    mlps: tuple[Mlp, ...] = field(default=(), repr=False)
    gated: bool = field(default=True, repr=False)
    chat: Chat | None = field(default=None, repr=False)
    tokenizer: str = field(default="", repr=False, compare=False)

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(mlp.width for mlp in self.mlps) or (self.neurons,) * self.layers

    @property
    def total(self) -> int:
        """How many neurons it has in all."""
        return sum(self.widths)

    @property
    def has_experts(self) -> bool:
        return any(mlp.experts for mlp in self.mlps)

    @property
    def unprompted(self) -> "ModelInfo":
        return replace(self, chat=None)


def size_of(model: ModelInfo) -> str:
    """Such as "30 layers of 1,536 neurons"."""
    narrowest, experts = min(model.widths), max((mlp.experts for mlp in model.mlps), default=0)
    span = f"{narrowest:,} to " * (narrowest != model.neurons) + f"{model.neurons:,}"
    size = f"{model.layers:,} layer{'s' * (model.layers != 1)} of {span} neurons"
    return size + f", with {experts:,} experts in a layer" * bool(experts)


def require_same_model(name: str, revision: str | None, loaded: ModelInfo, *, kind: str) -> None:
    """Refuse a `kind` of thing made for another model: its neuron numbers mean nothing here."""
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
