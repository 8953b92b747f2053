"""Where a pair's tokens attend, without and with an adapter."""

import numpy as np
import torch
from numpy.typing import NDArray

from fairlens.edits.edit import NO_EDIT, Edit, as_edit
from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.pairs.tokens import encode, token_texts
from fairlens.repairs.mqar.part import MqarAdapter
from fairlens.repairs.mqar.recovered import AttentionMaps


def attention_maps(model: Model, adapter: MqarAdapter, prompts: tuple[str, str]) -> AttentionMaps:
    return AttentionMaps(
        [token_texts(model.tokenizer, prompt) for prompt in prompts],
        *(
            [_attention(model, edit, text) for text in prompts]
            for edit in (NO_EDIT, as_edit(adapter))
        ),
    )


def _attention(model: Model, edit: Edit, text: str) -> NDArray[np.float32]:
    network = model.network
    tokens = torch.tensor([encode(model.tokenizer, text)], device=model.device)
    with model.forward_pass([edit]) as hooks:
        # The faster kernels never form the weights.
        hooks.callback(network.set_attn_implementation, network.config._attn_implementation)
        network.set_attn_implementation("eager")
        layers = network.get_decoder()(tokens, output_attentions=True, use_cache=False).attentions
    if not (formed := [layer for layer in layers or () if layer is not None]):
        raise FairLensError(f"{model.info.name} does not give its attention weights.")
    return torch.cat(formed).float().mean(dim=1).cpu().numpy()
