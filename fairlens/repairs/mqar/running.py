"""An adapter's weights as modules, on whichever device a model's layers are."""

import torch
from torch import Tensor, nn

from fairlens.repairs.mqar.files import Weights
from fairlens.repairs.mqar.regulariser import module_from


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
