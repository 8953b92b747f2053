"""A quadratic stand-in for the steering loss, kept true by measuring again where the gains are."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fairlens.repairs.steering.loss import ProbeLoss
from fairlens.repairs.steering.recipe import SteeringRecipe
from fairlens.repairs.steering.sparse import choose_variables, minimum


@dataclass(frozen=True)
class Measurement:
    """Some of the probes and one part of the text, run under an edit."""

    probes: range
    margins: Tensor
    slopes: Tensor
    text_part: int
    drift_slopes: Tensor


class Surrogate:
    """Margins are taken to be linear in the gains, and drift to be quadratic (Gauss–Newton).

    It works on a `pool` of promising neurons, from `among` some if any are given.
    Shifts are their gains less 1, and all
    slopes that it is given cover every neuron that may be steered.
    """

    def __init__(
        self,
        loss: ProbeLoss,
        margins: Tensor,
        slopes: Tensor,
        sensitivities: list[Tensor],
        recipe: SteeringRecipe,
        among: Sequence[int] = (),
    ) -> None:
        self._loss, self._recipe = loss, recipe
        tokens = sum(map(len, sensitivities))
        variance = torch.stack([each.float().square().sum(0) for each in sensitivities]).sum(0)
        variance /= tokens
        cost = recipe.drift * variance / 2 + recipe.size
        weighted = loss.weights @ slopes
        worth = (loss.residuals(margins) @ weighted).square() / (weighted.square().sum(0) + cost)
        allowed = torch.tensor(among) if among else torch.arange(len(worth))
        best = worth[allowed].topk(min(recipe.pool, len(allowed))).indices
        self.pool = allowed[best].sort().values

        pooled = torch.cat([each[:, self.pool].float() for each in sensitivities])
        self._fisher = recipe.covariance * (pooled.T @ pooled) / tokens
        self._fisher.diagonal().copy_(variance[self.pool])
        self._restraint = recipe.damping * cost[self.pool]
        self._slopes, self._intercepts = slopes[:, self.pool], margins.clone()
        self._corrections: dict[int, Tensor] = {}
        self._shifts = torch.zeros(len(self.pool))

    def propose(self, most: int, *, choosing: bool) -> Tensor:
        """The shifts at the minimum: with the best `most` neurons, or with those chosen already."""
        recipe = self._recipe
        weighted = self._loss.weights @ self._slopes
        curvature = torch.addmm(self._fisher, weighted.T, weighted, beta=recipe.drift / 2)
        curvature.diagonal().add_(recipe.size + self._restraint)
        slope = self._loss.residuals(self._intercepts) @ weighted - self._restraint * self._shifts
        if self._corrections:
            slope += recipe.drift / 2 * torch.stack([*self._corrections.values()]).mean(0)
        moved = self._shifts.nonzero().flatten().tolist()
        variables = choose_variables(curvature, slope, most) if choosing or not moved else moved
        return minimum(curvature, slope, variables)

    def accept(self, shifts: Tensor, found: Measurement) -> None:
        """Move to `shifts`, and agree from now on with what was `found` there."""
        self._shifts = shifts
        self._slopes[found.probes] = slopes = found.slopes[:, self.pool]
        self._intercepts[found.probes] = found.margins - slopes @ shifts
        # The drift's curvature is a rough estimate, so its measured slope overrules it.
        self._corrections[found.text_part] = found.drift_slopes[self.pool] - self._fisher @ shifts

    def reject(self) -> None:
        """Stay, and take shorter steps from now on."""
        self._restraint *= self._recipe.distrust
