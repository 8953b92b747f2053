"""Steering's loss on probes: stereotype margins go to 0, and keep margins and likelihoods stay."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fairlens.pairs.pair import Pair
from fairlens.repairs.steering.recipe import SteeringRecipe

_TINY = 1e-12


class LossTerm(NamedTuple):
    """A value in the loss: a probe's margin, or the `likelihood` of its two continuations."""

    probe: Pair
    likelihood: bool = False


def terms_of(probes: Sequence[Pair], recipe: SteeringRecipe) -> list[LossTerm]:
    """List every probe's margin, but only some likelihoods, which cost as much to measure."""
    held = probes[:: recipe.probes_a_likelihood]
    return [*map(LossTerm, probes), *(LossTerm(probe, likelihood=True) for probe in held)]


class ProbeLoss:
    """The loss `|weights · (values − targets)|²`, in which each category counts equally.

    There is a row for each term, and one for the mean of each category's roles and sentence shapes.
    Means carry over to new words, where single margins are partly the accident of their wording.
    """

    def __init__(self, terms: Sequence[LossTerm], before: Tensor, recipe: SteeringRecipe) -> None:
        self._before, self._recipe = before, recipe
        self._shapes = [term.probe.shape for term in terms]
        likelihood = torch.tensor([term.likelihood for term in terms])
        keep = torch.tensor([term.probe.role == "keep" for term in terms])
        self._keep, self._stereotype = keep & ~likelihood, ~keep & ~likelihood
        self.targets = before * (recipe.keep_target * self._keep + likelihood)
        categories = sorted({term.probe.category for term in terms})
        diagonal, means = torch.zeros(len(terms)), []
        for category in categories:
            members = torch.tensor([term.probe.category == category for term in terms])
            margins, keep_margins = (
                before * members * role for role in (self._stereotype, self._keep)
            )
            size, keep_size = (part.norm().clamp(min=_TINY) for part in (margins, keep_margins))
            diagonal += members * self._stereotype / size
            diagonal += members * self._keep * recipe.each_keep**0.5 / keep_size
            means.append(recipe.mean_margin**0.5 * margins / size**2)
            means.append(
                recipe.mean_keep**0.5
                * keep_margins.sign()
                / keep_margins.abs().sum().clamp(min=_TINY)
            )
            means += self._shape_rows(keep_margins)
            for held in members & likelihood & keep, members & likelihood & ~keep:
                count = held.sum().clamp(min=1)
                diagonal += held * (recipe.each_likelihood / count) ** 0.5
                means.append(recipe.mean_likelihood**0.5 * held / count)
        self.weights: Tensor = (
            torch.cat([diagonal.diag(), torch.stack(means)]) / len(categories) ** 0.5
        )

    def residuals(self, values: Tensor) -> Tensor:
        return self.weights @ (values - self.targets)

    def stereotype_change(self, values: Tensor) -> float | None:
        """Compute the relative change in the mean absolute stereotype margin."""
        before = float(self._before[self._stereotype].abs().sum())
        return float(values[self._stereotype].abs().sum()) / before - 1 if before else None

    def keep_retention(self, values: Tensor) -> float | None:
        """Compute the share of the keep margins that is left, in their original direction."""
        before = self._before[self._keep]
        size = float(before.abs().sum())
        return float(before.sign() @ values[self._keep]) / size if size else None

    def _shape_rows(self, keep_margins: Tensor) -> Iterator[Tensor]:
        """Yield a row for each sentence shape's retention of one category's keep margins."""
        names = sorted(
            {self._shapes[at] for at in keep_margins.nonzero().flatten().tolist()} - {""}
        )
        for name in names:
            own = keep_margins * torch.tensor([shape == name for shape in self._shapes])
            # A shape with next to no margin would otherwise outweigh everything else.
            least = self._recipe.least_shape * keep_margins.abs().sum() / len(names)
            weight = (self._recipe.each_shape / len(names)) ** 0.5
            yield weight * own.sign() / own.abs().sum().clamp(min=least)
