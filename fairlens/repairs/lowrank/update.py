"""The update as it is being fitted."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from fairlens.edits.edit import Edit
from fairlens.edits.origin import Origin
from fairlens.edits.part import Part
from fairlens.edits.points import Addition, Change, Point
from fairlens.engine.predictions import OutputProjection

# With it, one learning rate suits models of any width, whose weights may differ tenfold in size.
_SCALE = 320


class ProjectionUpdate(NamedTuple):
    """The update to a projection is `scale` × `up` @ `down`."""

    scale: float
    down: Tensor
    up: Tensor

    @classmethod
    def starting(
        cls, writer: OutputProjection, rank: int, chance: torch.Generator, device: torch.device
    ) -> "ProjectionUpdate":
        """It changes nothing yet."""
        outputs, inputs = writer.sizes
        down = torch.randn(rank, inputs, generator=chance) / (3 * inputs) ** 0.5
        halves = (each.to(device).requires_grad_() for each in (down, torch.zeros(outputs, rank)))
        return cls(_SCALE * writer.gain / inputs, *halves)

    def factors(self) -> tuple[Tensor, Tensor]:
        return self.down, self.up * self.scale


@dataclass(frozen=True, eq=False)
class _Learning(Addition):
    site: ProjectionUpdate

    def __call__(self, values: Tensor) -> Tensor:
        down, up = (each.to(values.device) for each in self.site.factors())
        return values.float() @ down.T @ up.T

    @property
    def sizes(self) -> tuple[int, int]:
        return len(self.site.up), self.site.down.shape[1]

    def matrix(self) -> Tensor:
        down, up = self.site.factors()
        return up @ down


@dataclass(frozen=True, eq=False)
class _Unfinished(Part):
    sites: Mapping[Point, ProjectionUpdate]

    kind = "lora"
    description = digest = "a LoRA that is being fitted"
    origin = Origin()

    def hooks(self) -> dict[Point, Change]:
        return {point: _Learning(site) for point, site in self.sites.items()}


def as_edit(sites: Mapping[Point, ProjectionUpdate]) -> Edit:
    """Gradients reach the sites through it. Nothing computed with it may be stored."""
    return Edit.of(_Unfinished(sites))
