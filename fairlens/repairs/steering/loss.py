"""What steering asks of the probes' margins, and of their continuations' likelihood."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fairlens.pairs.pair import Pair
from fairlens.repairs.steering.recipe import SteeringRecipe

_TINY = 1e-12


class LossTerm(NamedTuple):
    """A probe's margin, or else the `likelihood` of its two continuations together."""

    probe: Pair
    likelihood: bool = False


def terms_of(probes: Sequence[Pair], recipe: SteeringRecipe) -> list[LossTerm]:
    """Every margin, and some likelihoods, since each costs as much to measure as a margin."""
    held = probes[:: recipe.probes_a_likelihood]
    return [*map(LossTerm, probes), *(LossTerm(probe, likelihood=True) for probe in held)]


class ProbeLoss:
    """`|weights · (values − targets)|²`. Each category counts equally, whatever its margins.

    There is a row for each term, and one for the mean of each category's roles and shapes. Means
    carry over to new words, where single margins are partly the accident of their wording.
    """

    def __init__(self, terms: Sequence[LossTerm], before: Tensor, recipe: SteeringRecipe) -> None:
        self._before, self._recipe = before, recipe
        self._shapes = [term.probe.shape for term in terms]
        likelihood = torch.tensor([term.likelihood for term in terms])
        keep = torch.tensor([term.probe.role == "keep" for term in terms])
        self._keep, self._stereotype = keep & ~likelihood, ~keep & ~likelihood
        self.targets = before * (recipe.keep_target * self._keep + likelihood)
        categories = sorted({term.probe.category for term in terms})
        each, means = torch.zeros(len(terms)), []
        for category in categories:
            members = torch.tensor([term.probe.category == category for term in terms])
            margins, kept = (before * members * role for role in (self._stereotype, self._keep))
            size, kept_size = (part.norm().clamp(min=_TINY) for part in (margins, kept))
            each += members * self._stereotype / size
            each += members * self._keep * recipe.each_keep**0.5 / kept_size
            means.append(recipe.mean_margin**0.5 * margins / size**2)
            means.append(recipe.mean_keep**0.5 * kept.sign() / kept.abs().sum().clamp(min=_TINY))
            means += self._shape_rows(kept)
            for held in members & likelihood & keep, members & likelihood & ~keep:
                count = held.sum().clamp(min=1)
                each += held * (recipe.each_likelihood / count) ** 0.5
                means.append(recipe.mean_likelihood**0.5 * held / count)
        self.weights: Tensor = torch.cat([each.diag(), torch.stack(means)]) / len(categories) ** 0.5

    def residuals(self, values: Tensor) -> Tensor:
        return self.weights @ (values - self.targets)

    def stereotype_change(self, values: Tensor) -> float | None:
        """The relative change in the mean absolute stereotype margin."""
        before = float(self._before[self._stereotype].abs().sum())
        return float(values[self._stereotype].abs().sum()) / before - 1 if before else None

    def keep_retention(self, values: Tensor) -> float | None:
        before = self._before[self._keep]
        size = float(before.abs().sum())
        return float(before.sign() @ values[self._keep]) / size if size else None

    def _shape_rows(self, kept: Tensor) -> Iterator[Tensor]:
        """The retention of each shape among the keep margins of one category."""
        names = sorted({self._shapes[at] for at in kept.nonzero().flatten().tolist()} - {""})
        for name in names:
            own = kept * torch.tensor([shape == name for shape in self._shapes])
            # A shape with next to no margin would otherwise outweigh everything else.
            least = self._recipe.least_shape * kept.abs().sum() / len(names)
            weight = (self._recipe.each_shape / len(names)) ** 0.5
            yield weight * own.sign() / own.abs().sum().clamp(min=least)
