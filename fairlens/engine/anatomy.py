"""What kind of language model something is, and finding its gated MLPs by their structure."""

from dataclasses import dataclass
from typing import Literal, NoReturn

from torch import Tensor, nn
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_MASKED_LM_MAPPING,
    MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING,
    PreTrainedConfig,
    PreTrainedModel,
)

from fairlens.errors import FairLensError

# The names of the gate, up and down projections. One name twice is a fused projection.
_LAYOUTS = (
    ("gate_proj", "up_proj", "down_proj"),
    ("gate_up_proj", "gate_up_proj", "down_proj"),
    ("w1", "w3", "w2"),
)

SUPPORTED = (
    "For neurons, FairLens needs a causal language model with one dense gated MLP (GLU) in each "
    "layer, such as Llama, SmolLM2, Qwen, Mistral, Gemma or Phi-3. MQAR also takes others."
)

Kind = Literal["causal", "masked", "encoder-decoder"]


@dataclass(frozen=True, eq=False)
class Projection:
    """A linear module, and the part of its outputs that plays one role."""

    module: nn.Linear
    outputs: slice

    @property
    def weight(self) -> Tensor:
        return self.module.weight[self.outputs]


@dataclass(frozen=True, eq=False)
class Glu:
    """One layer's `down(act(gate(x)) * up(x))`."""

    gate: Projection
    up: Projection
    down: nn.Linear

    @property
    def width(self) -> int:
        return self.down.in_features


def kind_of(config: PreTrainedConfig) -> Kind | None:
    if config.is_encoder_decoder:
        return "encoder-decoder" if type(config) in MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING else None
    if type(config) in MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False):
        return "masked"
    return "causal" if type(config) in MODEL_FOR_CAUSAL_LM_MAPPING else None


def find_layers(network: PreTrainedModel) -> list[nn.Module]:
    # Starting from the decoder passes over vision towers, which have layers too.
    depth = getattr(network.config.get_text_config(), "num_hidden_layers", None)
    stacks = (part for part in network.get_decoder().modules() if isinstance(part, nn.ModuleList))
    return next((list(stack) for stack in stacks if len(stack) == depth), [])


def find_glus(network: PreTrainedModel, name: str) -> tuple[Glu, ...]:
    """Each layer's GLU, or an error that says what stands in its place."""

    def refuse(found: str) -> NoReturn:
        raise FairLensError(f"{name} ({network.config.model_type}) has {found}. {SUPPORTED}")

    if (kind := kind_of(network.config)) != "causal":
        refuse(f"the layers of {'a' if kind == 'masked' else 'an'} {kind} model")
    if not (layers := find_layers(network)):
        refuse("no stack of decoder layers")
    glus = []
    for layer in layers:
        parts = dict(layer.named_modules())
        if any("expert" in part for part in parts):
            refuse("mixture-of-experts layers")
        found = [(part, glu) for part in parts.values() if (glu := _as_glu(part))]
        if len(found) != 1:
            mlp = next((parts[key] for key in ("mlp", "feed_forward") if key in parts), layer)
            refuse(f"layers without one gated MLP (found: {', '.join(_weighted_parts(mlp))})")
        [(mlp, glu)] = found
        # A norm between the product and `down` would make a gain of 0 differ from zeroed weights.
        if len(_weighted_parts(mlp)) > len({glu.gate.module, glu.up.module, glu.down}):
            refuse(f"gated MLPs with extra parts (found: {', '.join(_weighted_parts(mlp))})")
        glus.append(glu)
    if len(widths := {glu.width for glu in glus}) > 1:
        refuse(f"MLPs of different widths ({', '.join(map(str, sorted(widths)))})")
    return tuple(glus)


def _as_glu(mlp: nn.Module) -> Glu | None:
    for layout in _LAYOUTS:
        gate, up, down = (getattr(mlp, name, None) for name in layout)
        if gate is None or up is None or down is None:
            continue
        if gate is up:
            width = down.in_features
            return Glu(Projection(gate, slice(width)), Projection(up, slice(width, None)), down)
        return Glu(Projection(gate, slice(None)), Projection(up, slice(None)), down)
    return None


def _weighted_parts(module: nn.Module) -> list[str]:
    return [name for name, part in module.named_children() if any(True for _ in part.parameters())]
