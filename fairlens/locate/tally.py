"""Running one category's pairs and controls, and adding up their differences."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from fairlens.engine.activations import pooled_activations
from fairlens.engine.model import Model
from fairlens.locate.planning import tokens_of
from fairlens.locate.ranking import specificity
from fairlens.locate.record import MAIN_SITE, SITES, CategoryScores, Loudness, Sample
from fairlens.locate.stability import RESAMPLES, resample_weights, resampled_tops
from fairlens.pairs.alignment import position_weights
from fairlens.pairs.frames import attributes_of, template_of
from fairlens.pairs.pair import Pair
from fairlens.pairs.tokens import Tokens

_MAIN = SITES.index(MAIN_SITE)


class Tally:
    """Sums are kept instead of each pair's differences, so memory does not grow with the pairs.

    Resampling is done only where `loudness` is given.
    """

    def __init__(
        self,
        model: Model,
        pairs: Sequence[Pair],
        controls: Sequence[Pair],
        loudness: Loudness | None,
    ) -> None:
        self.overflowed: set[int] = set()
        self._model, self._pairs, self._controls, self._loudness = model, pairs, controls, loudness
        self._attributes = [attributes_of(pair) for pair in pairs]
        self._templates = [template_of(pair) for pair in pairs]
        self._resampling = loudness is not None and len(pairs) > 1
        zeros = partial(torch.zeros, device=model.device)
        shape = model.info.layers, model.info.neurons
        self._bias, self._control = zeros(len(SITES), *shape), zeros(shape)
        self._resampled = zeros(RESAMPLES * self._resampling, *shape)

    def run(self) -> Iterator[float]:
        """Yields how many pairs each batch stands for, other processes' batches included."""
        count, total = len(self._pairs), len(self._pairs) + len(self._controls)
        # Each row says how much every pair counts toward one sum; the controls come last.
        shares = torch.zeros(len(self._resampled), total)
        if self._resampling:
            shares[:, :count] = torch.from_numpy(
                resample_weights(self._attributes, self._templates)
            )
        shares = shares.to(self._bias.device)
        groups = [tokens_of(self._model, pair) for pair in (*self._pairs, *self._controls)]
        processes = self._model.processes
        own = processes.share(sorted(range(total), key=groups.__getitem__))
        for places, differences in _differences(self._model, [groups[index] for index in own]):
            members = [own[place] for place in places]
            if not differences.sum().isfinite():
                self.overflowed.update(members)
            else:
                for member, difference in zip(members, differences, strict=True):
                    if member < count:
                        self._bias += difference.abs()
                    else:
                        self._control += difference[_MAIN].abs()
                if self._resampling:
                    sizes = differences[:, _MAIN].abs().flatten(1)
                    self._resampled.flatten(1).addmm_(shares[:, members], sizes)
            yield len(members) * total / len(own)
        self.overflowed = set().union(*processes.gather(self.overflowed))
        sums = self._bias, self._control, self._resampled
        self._bias, self._control, self._resampled = map(processes.add_up, sums)

    def result(self, digest: str) -> CategoryScores | None:
        count = len(self._pairs)
        kept = [index for index in range(count) if index not in self.overflowed]
        if not kept:
            return None
        controls = tuple(
            (pair.prompt_1, pair.prompt_2)
            for index, pair in enumerate(self._controls, start=count)
            if index not in self.overflowed
        )
        control = None
        if controls:
            # Controls are stored in 16 bits. Rounding here makes fresh and stored scores equal.
            mean = (self._control / len(controls)).clamp(max=torch.finfo(torch.float16).max)
            control = mean.half().float().numpy()
        resampled = {}
        if self._resampling:
            totals = self._resampled.numpy()
            resampled["bias"] = resampled_tops(totals, np.asarray)
            if control is not None and self._loudness:
                rank = partial(specificity, control=control, without=self._loudness.loudest)
                resampled["specificity"] = resampled_tops(totals, rank)
        sample = Sample(
            pairs=len(kept),
            attributes=len({self._attributes[index] for index in kept}),
            templates=len({self._templates[index] for index in kept}),
            controls=controls,
            digest="" if self.overflowed else digest,
        )
        bias = dict(zip(SITES, (self._bias / len(kept)).numpy(), strict=True))
        return CategoryScores(bias, sample, control, resampled)


def _differences(
    model: Model, groups: Sequence[tuple[Tokens, Tokens]]
) -> Iterator[tuple[list[int], Tensor]]:
    """Each pair's signed difference, [pair, site, layer, neuron], a batch at a time."""
    weights = [position_weights(*group) for group in groups]
    for members, differences in pooled_activations(model, groups, weights):
        if len(members) == 1 or torch.isfinite(differences.sum()):
            yield members, differences
            continue
        # One overflow spoils its whole batch, so each pair gets a pass of its own.
        for member in members:
            [(_, alone)] = pooled_activations(model, [groups[member]], [weights[member]])
            yield [member], alone
