"""Scores that are read from the weights alone."""

import torch
from torch import Tensor

from fairlens.engine.model import Model


def quantisation(model: Model) -> str | None:
    """The name of the scheme that packs the model's weights, if one does."""
    settings = getattr(model.network.config, "quantization_config", None)
    if settings is None:
        return None
    settings = settings if isinstance(settings, dict) else settings.to_dict()
    method = settings.get("quant_method", "an unnamed scheme")
    bits = 4 if settings.get("load_in_4bit") else 8 if settings.get("load_in_8bit") else None
    bits = settings.get("bits", bits)
    return f"{getattr(method, 'value', method)}{f' {bits}-bit' if bits else ''}"


def importance(model: Model) -> Tensor:
    """Peak-to-peak magnitude of each neuron's gate row plus that of its up row: [layer, neuron]."""

    def peak_to_peak(weight: Tensor) -> Tensor:
        return weight.amax(dim=1).float() + weight.amin(dim=1).float().abs()

    return torch.stack(
        [peak_to_peak(glu.gate.weight) + peak_to_peak(glu.up.weight) for glu in model.glus]
    )
