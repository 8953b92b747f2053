"""The trainable low-rank update to one linear module."""

import numpy as np
import torch
from torch import Tensor

from fairlens.edits.lora_files import Factors
from fairlens.edits.points import Addition
from fairlens.engine.projections import OutputProjection

# With it, one learning rate suits models of any width, whose weights may differ tenfold in size.
_SCALE = 320


class ProjectionUpdate(Addition):
    """Adds `scale` × `up` @ `down` to a projection. `up` starts at 0, so nothing changes yet."""

    def __init__(
        self, projection: OutputProjection, rank: int, rng: torch.Generator, device: torch.device
    ) -> None:
        outputs, inputs = projection.sizes
        noise = torch.randn(rank, inputs, generator=rng) / (3 * inputs) ** 0.5
        self.down: Tensor = noise.to(device).requires_grad_()
        self.up = torch.zeros(outputs, rank, device=device, requires_grad=True)
        self._module, self._scale = projection.name, _SCALE * projection.gain / inputs

    def __call__(self, values: Tensor) -> Tensor:
        down, up = self.down.to(values.device), (self.up * self._scale).to(values.device)
        return values.float() @ down.T @ up.T

    @property
    def sizes(self) -> tuple[int, int]:
        return len(self.up), self.down.shape[1]

    def matrix(self) -> Tensor:
        return (self.up * self._scale) @ self.down

    def final_factors(self) -> Factors:
        return stored_factors(self._module, self.down, self.up * self._scale)


def stored_factors(module: str, *halves: Tensor) -> Factors:
    """Balance `down` and `up` and round them to float16, so that storing them loses nothing."""
    down, up = (each.detach().cpu().numpy() for each in halves)
    balance = np.sqrt((abs(up).max(axis=0) + 1e-12) / (abs(down).max(axis=1) + 1e-12))
    balanced = down * balance[:, None], up / balance
    down, up = (each.astype(np.float16).astype(np.float32, order="C") for each in balanced)
    return Factors(module, down, up, 1.0)
