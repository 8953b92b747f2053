"""An adapter's weights as modules, on whichever device a model's layers are."""

import logging
from contextlib import ExitStack
from weakref import WeakSet

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from fairlens.engine.attention import find_sites, require_fit, rewriting
from fairlens.errors import FairLensError
from fairlens.repairs.mqar.part import MqarAdapter, Weights
from fairlens.repairs.mqar.regulariser import module_from

_logger = logging.getLogger(__name__)
_adapted: WeakSet[nn.Module] = WeakSet()


class Modules:
    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self._built: dict[tuple[int, torch.device, torch.dtype], nn.Module] = {}

    def rewrite(self, site: int, inputs: Tensor) -> Tensor:
        # In bfloat16, neighbouring levels would round to one value.
        dtype = torch.promote_types(inputs.dtype, torch.float32)
        if (key := (site, inputs.device, dtype)) not in self._built:
            # A module made in inference mode could never take part in a gradient.
            with torch.inference_mode(False):
                self._built[key] = module_from(
                    {
                        name: torch.tensor(array, dtype=dtype, device=inputs.device)
                        for name, array in self._weights[site].items()
                    }
                )
        outputs: Tensor = self._built[key](inputs.to(dtype))
        return outputs.to(inputs.dtype)


def attach(adapter: MqarAdapter, network: PreTrainedModel) -> ExitStack:
    if not isinstance(network, PreTrainedModel):
        raise FairLensError(
            "attach takes a transformers model. With FairLens's own, pass the adapter as edit=..."
        )
    if network in _adapted:
        raise FairLensError("This model has an adapter already. Close what attach returned first.")
    sites = find_sites(network)
    require_fit(adapter, network, sites)
    # The hub's copy of a model is in a folder that is named for its revision.
    name = network.name_or_path or adapter.model
    if name.casefold() != adapter.model.casefold() and adapter._stamp.revision not in name:
        _logger.warning("The adapter was trained for %s, and this is %s.", adapter.model, name)
    hooks = rewriting(sites, adapter._rewrite)
    _adapted.add(network)
    hooks.callback(_adapted.discard, network)
    return hooks
