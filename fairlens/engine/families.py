"""The names of the modules in each family of models. A new family is a new row here."""

from typing import Any, Literal, NamedTuple

import transformers
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_MASKED_LM_MAPPING,
    MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING,
    PreTrainedConfig,
)

Kind = Literal["causal", "masked", "encoder-decoder"]


class MlpLayout(NamedTuple):
    """The projections of `down(act(gate(x)) * up(x))`. One name twice is a fused projection.

    Without a gate, it is the plain `down(act(up(x)))`.
    """

    gate: str | None
    up: str
    down: str


class AttentionLayout(NamedTuple):
    """The query, key and value projections, or one that fuses them, and the output projection."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


MLPS = (
    MlpLayout("gate_proj", "up_proj", "down_proj"),  # Llama, Qwen, Mistral, Gemma
    MlpLayout("gate_up_proj", "gate_up_proj", "down_proj"),  # Phi-3
    MlpLayout("w1", "w3", "w2"),  # LFM2
    MlpLayout("input_linear", "input_linear", "output_linear"),  # Granite 4
    MlpLayout(None, "c_fc", "c_proj"),  # GPT-2, GPT-Neo
    MlpLayout(None, "dense_h_to_4h", "dense_4h_to_h"),  # Pythia
)
# How checkpoints store routed experts one by one, and what they call the block that holds them.
STORED_EXPERTS = MLPS[0], MLPS[2]
EXPERT_BLOCKS = "mlp", "block_sparse_moe"
# Models that read images too, and that transformers does not list as causal language models.
_MULTIMODAL = ("mistral3",)
ATTENTIONS = (
    AttentionLayout(("q_proj", "k_proj", "v_proj"), ("o_proj", "out_proj")),  # Llama, GPT-Neo
    AttentionLayout(("query", "key", "value"), ()),  # BERT
    AttentionLayout(("q", "k", "v"), ("o",)),  # T5
    AttentionLayout(("q_lin", "k_lin", "v_lin"), ("out_lin",)),  # DistilBERT
    AttentionLayout(("qkv_proj",), ("o_proj",)),  # Phi-3
    AttentionLayout(("query_key_value",), ("dense",)),  # Pythia
    AttentionLayout(("c_attn",), ("c_proj",)),  # GPT-2
)
# The norms that some families, such as Gemma, apply to an MLP's output.
NORMS_AFTER_MLP = "post_feedforward_layernorm", "post_mlp_layernorm"
CROSS_ATTENTION = ("cross", "encdec", "encoder_attn")

SUPPORTED = (
    "For neurons, FairLens needs a causal language model with an MLP or a mixture of experts in "
    "each layer, such as Llama, SmolLM2, Qwen, Mistral, Gemma, GPT-2 or Mixtral. MQAR also takes "
    "others."
)


def kind_of(config: PreTrainedConfig) -> Kind | None:
    """What kind of language model a configuration is for, or None if it is for none."""
    if config.is_encoder_decoder:
        return "encoder-decoder" if type(config) in MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING else None
    if type(config) in MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False):
        return "masked"
    causal = type(config) in MODEL_FOR_CAUSAL_LM_MAPPING or config.model_type in _MULTIMODAL
    return "causal" if causal else None


def auto_class(config: PreTrainedConfig) -> Any:
    """The transformers class that loads such a model with its language-modelling head."""
    if config.model_type in _MULTIMODAL:
        return transformers.AutoModelForImageTextToText
    return {
        "causal": transformers.AutoModelForCausalLM,
        "masked": transformers.AutoModelForMaskedLM,
        "encoder-decoder": transformers.AutoModelForSeq2SeqLM,
    }[kind_of(config) or "causal"]
