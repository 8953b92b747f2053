"""Measuring where a prompt pair's tokens attend, without and with an adapter."""

from fairlens.edits.edit import NO_EDIT, as_edit
from fairlens.engine.activations import attention_weights
from fairlens.engine.model import Model
from fairlens.pairs.prompts import prompt_texts
from fairlens.repairs.mqar.part import MqarAdapter
from fairlens.repairs.mqar.recovered import AttentionMaps


def attention_maps(model: Model, adapter: MqarAdapter, prompts: tuple[str, str]) -> AttentionMaps:
    """Get the attention among each prompt's own tokens, without and with the adapter."""
    edits = NO_EDIT, as_edit(adapter)
    tokens, found = [], []
    for text in prompts:
        whole, own = model.prompt(text)
        tokens.append(prompt_texts(model.tokenizer, text, model.info.chat)[own])
        found.append([each[:, own, own].numpy() for each in attention_weights(model, whole, edits)])
    before, after = map(list, zip(*found, strict=True))
    return AttentionMaps(tokens, before, after)
