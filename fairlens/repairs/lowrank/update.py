"""The trainable low-rank update to one linear module."""

import numpy as np
from torch import Tensor

from fairlens.edits.lora_files import Factors
from fairlens.edits.points import Addition
from fairlens.engine.predictions import OutputProjection

# With it, one learning rate suits models of any width, whose weights may differ tenfold in size.
_SCALE = 320


class ProjectionUpdate(Addition):
    """Adds `scale` × `up` @ `down` to a projection. `up` starts at 0, so nothing changes yet.

    `downs` has a `down` for each fold of the training data, and is trained only if it requires a
    gradient. Training uses that of the present `fold`, and the result is their mean.
    """

    def __init__(self, projection: OutputProjection, downs: Tensor) -> None:
        outputs, inputs = projection.sizes
        self.downs, self.up = downs, downs.new_zeros(outputs, downs.shape[1]).requires_grad_()
        self.fold = 0
        self._module, self._scale = projection.name, _SCALE * projection.gain / inputs

    @property
    def down(self) -> Tensor:
        return self.downs[self.fold]

    def __call__(self, values: Tensor) -> Tensor:
        down, up = self.down.to(values.device), (self.up * self._scale).to(values.device)
        return values.float() @ down.T @ up.T

    @property
    def sizes(self) -> tuple[int, int]:
        return len(self.up), self.down.shape[1]

    def matrix(self) -> Tensor:
        return (self.up * self._scale) @ self.down

    def final_factors(self) -> Factors:
        """Balance the factors and round them to float16, so that storing them loses nothing."""
        halves = self.downs.mean(dim=0), self.up * self._scale
        down, up = (each.detach().cpu().numpy() for each in halves)
        balance = np.sqrt((abs(up).max(axis=0) + 1e-12) / (abs(down).max(axis=1) + 1e-12))
        balanced = down * balance[:, None], up / balance
        down, up = (each.astype(np.float16).astype(np.float32) for each in balanced)
        return Factors(self._module, down, up, 1.0)
