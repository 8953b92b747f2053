"""What steering asks of the probes' margins."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fairlens.pairs.pair import Pair
from fairlens.repairs.steering.recipe import Recipe

_TINY = 1e-12


class ProbeLoss:
    """`|weights · (margins − targets)|²`. Each category counts equally, whatever its margins.

    There is a row for each probe, and one for the mean of each category and role. Means carry
    over to new words, where single margins are partly the accident of their wording.
    """

    def __init__(self, probes: Sequence[Pair], before: Tensor, recipe: Recipe) -> None:
        self._before = before
        self._keep = torch.tensor([probe.role == "keep" for probe in probes])
        self.targets = torch.where(self._keep, recipe.keep_target * before, 0)
        categories = sorted({probe.category for probe in probes})
        each, means = torch.zeros(len(probes)), []
        for category in categories:
            members = torch.tensor([probe.category == category for probe in probes])
            margins, kept = before * (members & ~self._keep), before * (members & self._keep)
            size, kept_size = (part.norm().clamp(min=_TINY) for part in (margins, kept))
            each += members * torch.where(self._keep, recipe.each_keep**0.5 / kept_size, 1 / size)
            means.append(recipe.mean_margin**0.5 * margins / size**2)
            means.append(recipe.mean_keep**0.5 * kept.sign() / kept.abs().sum().clamp(min=_TINY))
        self.weights: Tensor = torch.cat([each.diag(), torch.stack(means)]) / len(categories) ** 0.5

    def residuals(self, margins: Tensor) -> Tensor:
        return self.weights @ (margins - self.targets)

    def stereotype_change(self, margins: Tensor) -> float | None:
        """The relative change in the mean absolute stereotype margin."""
        before = float(self._before[~self._keep].abs().sum())
        return float(margins[~self._keep].abs().sum()) / before - 1 if before else None

    def keep_retention(self, margins: Tensor) -> float | None:
        before = self._before[self._keep]
        size = float(before.abs().sum())
        return float(before.sign() @ margins[self._keep]) / size if size else None
