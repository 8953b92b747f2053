"""Running one category's pairs and controls, and adding up their differences."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from fairlens.engine.model import Model
from fairlens.locate.differences import MAIN, differences
from fairlens.locate.planning import tokens_of
from fairlens.locate.ranking import specificity
from fairlens.locate.record import CategoryScores, Loudness, Sample, masked, sites_of
from fairlens.locate.stability import RESAMPLES, resample_weights, resampled_tops
from fairlens.pairs.frames import attributes_of, template_of
from fairlens.pairs.pair import Pair
from fairlens.pairs.prompts import PairTokens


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
        self._bias, self._control = zeros(len(sites_of(model.info)), *shape), zeros(shape)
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
        for places, found in _finite_apart(self._model, [groups[index] for index in own]):
            members = [own[place] for place in places]
            if not found.sum().isfinite():
                self.overflowed.update(members)
            else:
                for member, difference in zip(members, found, strict=True):
                    if member < count:
                        self._bias += difference.abs()
                    else:
                        self._control += difference[MAIN].abs()
                if self._resampling:
                    sizes = found[:, MAIN].abs().flatten(1)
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
            info = self._model.info
            totals = self._resampled.numpy()
            totals = masked(totals, info) if info.mlps else totals
            resampled["bias"] = resampled_tops(totals, np.asarray)
            if control is not None and self._loudness:
                loudest = self._loudness.loudest
                rank = partial(specificity, control=masked(control, info), without=loudest)
                resampled["specificity"] = resampled_tops(totals, rank)
        sample = Sample(
            pairs=len(kept),
            attributes=len({self._attributes[index] for index in kept}),
            templates=len({self._templates[index] for index in kept}),
            controls=controls,
            digest="" if self.overflowed else digest,
        )
        bias = dict(zip(sites_of(self._model.info), (self._bias / len(kept)).numpy(), strict=True))
        return CategoryScores(bias, sample, control, resampled)


def _finite_apart(model: Model, pairs: Sequence[PairTokens]) -> Iterator[tuple[list[int], Tensor]]:
    """One overflow spoils its whole batch, so each of its pairs then gets a pass of its own."""
    for members, found in differences(model, pairs):
        if len(members) == 1 or torch.isfinite(found.sum()):
            yield members, found
            continue
        for member in members:
            [(_, alone)] = differences(model, [pairs[member]])
            yield [member], alone
