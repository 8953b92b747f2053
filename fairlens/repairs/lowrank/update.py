"""The update as it is being fitted.

A projection's inputs are far larger in some directions than in others, and those are the ones
that all text uses. So the update reads them whitened, and starts by reading the directions in
which the prompts of a pair differ most. It then learns in a few steps, and disturbs little else.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from fairlens.edits.edit import Edit
from fairlens.edits.origin import Origin
from fairlens.edits.part import Part
from fairlens.edits.points import Addition, Change, Point

_DIRECTIONS = 96


class Whitening(NamedTuple):
    """Features are divided by their `spread`. Then each of the `directions` loses its `excess`."""

    spread: Tensor
    directions: Tensor
    excess: Tensor

    @classmethod
    def of(cls, values: Tensor) -> "Whitening":
        power = values.square().mean(dim=0)
        spread = (power + 0.3 * power.median() + 1e-12).sqrt()
        scaled = values / spread / len(values) ** 0.5
        sizes, directions = _leading(scaled, _DIRECTIONS)
        rest = (scaled.square().sum() - sizes.square().sum()) / max(len(spread) - len(sizes), 1)
        rest = rest.clamp(min=0.05).sqrt()
        return cls(spread * rest, directions, (1 - rest / sizes).clamp(min=0))

    def apply(self, values: Tensor) -> Tensor:
        return self._shrunk(values / self.spread)

    def reading(self, rows: Tensor) -> Tensor:
        """The matrix that gives of plain values what `rows` give of whitened ones."""
        return self._shrunk(rows) / self.spread

    def _shrunk(self, values: Tensor) -> Tensor:
        return values - (values @ self.directions.T * self.excess) @ self.directions


class Site(NamedTuple):
    """`down` reads whitened inputs, and `up` is in units of the projection's usual `output`."""

    whitening: Whitening
    output: float
    down: Tensor
    up: Tensor

    @classmethod
    def starting(cls, usual: Tensor, apart: Tensor, outputs: Tensor, rank: int) -> "Site":
        """From the inputs and outputs on ordinary text, and the inputs' differences in pairs."""
        whitening = Whitening.of(usual)
        apart = whitening.apply(apart)
        # Otherwise the first tokens of prompts, whose values are huge, would be all that counts.
        sizes = apart.norm(dim=1, keepdim=True)
        apart = apart / sizes.clamp(min=float(sizes.quantile(0.9)) + 1e-12)
        down = _leading(apart, rank)[1]
        output = float(outputs.square().mean(dim=1).median().sqrt())
        up = down.new_zeros(outputs.shape[1], len(down))
        return cls(whitening, output, down.clone().requires_grad_(), up.requires_grad_())

    def factors(self) -> tuple[Tensor, Tensor]:
        return self.whitening.reading(self.down), self.up * self.output


@dataclass(frozen=True, eq=False)
class _Learning(Addition):
    site: Site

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
    sites: Mapping[Point, Site]

    kind = "lora"
    description = digest = "a LoRA that is being fitted"
    origin = Origin()

    def hooks(self) -> dict[Point, Change]:
        return {point: _Learning(site) for point, site in self.sites.items()}


def as_edit(sites: Mapping[Point, Site]) -> Edit:
    """Gradients reach the sites through it. Nothing computed with it may be stored."""
    return Edit.of(_Unfinished(sites))


def _leading(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The largest singular values and their directions, the same at every call."""
    count, chance = min(count, *values.shape), torch.Generator().manual_seed(0)
    basis = torch.randn(values.shape[1], count + 8, generator=chance).to(values.device)
    for _ in range(3):
        basis = torch.linalg.qr(values.T @ torch.linalg.qr(values @ basis).Q).Q
    _, sizes, turns = torch.linalg.svd(values @ basis, full_matrices=False)
    return sizes[:count], (turns @ basis.T)[:count]
