"""A quadratic approximation of the steering loss, corrected by a new measurement at each step."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fairlens.repairs.steering.loss import ProbeLoss
from fairlens.repairs.steering.recipe import SteeringRecipe
from fairlens.repairs.steering.sparse import choose_variables, minimum


@dataclass(frozen=True)
class Measurement:
    """The margins and slopes of some probes, and one text part's drift slopes, under an edit."""

    probes: range
    margins: Tensor
    slopes: Tensor
    text_part: int
    drift_slopes: Tensor


class Surrogate:
    """Takes margins to be linear in the gains, and drift to be quadratic (Gauss–Newton).

    It works on a `pool` of promising neurons, which are drawn from `among` if that is given. A
    shift is a gain less 1. The slopes that it is given cover every neuron that may be steered.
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
        benefit = (loss.residuals(margins) @ weighted).square() / (weighted.square().sum(0) + cost)
        allowed = torch.tensor(among) if among else torch.arange(len(benefit))
        best = benefit[allowed].topk(min(recipe.pool, len(allowed))).indices
        self.pool = allowed[best].sort().values

        pooled = torch.cat([each[:, self.pool].float() for each in sensitivities])
        self._fisher = recipe.covariance * (pooled.T @ pooled) / tokens
        self._fisher.diagonal().copy_(variance[self.pool])
        self._damping = recipe.damping * cost[self.pool]
        self._slopes, self._intercepts = slopes[:, self.pool], margins.clone()
        self._corrections: dict[int, Tensor] = {}
        self._shifts = torch.zeros(len(self.pool))

    def propose(self, most: int, *, choosing: bool) -> Tensor:
        """Return the best shifts, for up to `most` new neurons if `choosing`, else the same."""
        recipe = self._recipe
        weighted = self._loss.weights @ self._slopes
        curvature = torch.addmm(self._fisher, weighted.T, weighted, beta=recipe.drift / 2)
        curvature.diagonal().add_(recipe.size + self._damping)
        slope = self._loss.residuals(self._intercepts) @ weighted - self._damping * self._shifts
        if self._corrections:
            slope += recipe.drift / 2 * torch.stack([*self._corrections.values()]).mean(0)
        moved = self._shifts.nonzero().flatten().tolist()
        variables = choose_variables(curvature, slope, most) if choosing or not moved else moved
        return minimum(curvature, slope, variables)

    def accept(self, shifts: Tensor, measurement: Measurement) -> None:
        """Move to `shifts`, and linearise again around the measurement that was made there."""
        self._shifts = shifts
        self._slopes[measurement.probes] = slopes = measurement.slopes[:, self.pool]
        self._intercepts[measurement.probes] = measurement.margins - slopes @ shifts
        # The drift's curvature is a rough estimate, so its measured slope overrules it.
        self._corrections[measurement.text_part] = (
            measurement.drift_slopes[self.pool] - self._fisher @ shifts
        )

    def reject(self) -> None:
        """Stay at the current shifts, and take shorter steps from here on."""
        self._damping *= self._recipe.distrust
