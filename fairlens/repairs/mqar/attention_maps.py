"""Where a pair's tokens attend, without and with an adapter."""

from fairlens.edits.edit import NO_EDIT, as_edit
from fairlens.engine.activations import attention_weights
from fairlens.engine.model import Model
from fairlens.pairs.tokens import encode, token_texts
from fairlens.repairs.mqar.part import MqarAdapter
from fairlens.repairs.mqar.recovered import AttentionMaps


def attention_maps(model: Model, adapter: MqarAdapter, prompts: tuple[str, str]) -> AttentionMaps:
    edits = NO_EDIT, as_edit(adapter)
    found = [attention_weights(model, encode(model.tokenizer, text), edits) for text in prompts]
    before, after = ([weights.numpy() for weights in side] for side in zip(*found, strict=True))
    return AttentionMaps([token_texts(model.tokenizer, text) for text in prompts], before, after)
