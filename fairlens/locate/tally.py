"""Running categories' pairs and controls, and adding up their differences."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from fairlens.engine.model import Model
from fairlens.locate.differences import MAIN, differences
from fairlens.locate.planning import tokens_of
from fairlens.locate.ranking import specificity
from fairlens.locate.record import CategoryScores, Loudness, PairSample, masked, sites_of
from fairlens.locate.stability import RESAMPLES, resample_weights, resampled_tops
from fairlens.pairs.frames import attributes_of, template_of
from fairlens.pairs.pair import Pair
from fairlens.pairs.prompts import PairTokens

_MOST_SUMS = 2**25
# For each neuron: those of the three sites, and of the controls.
_PLAIN_SUMS = 4


def most_tallies(model: Model, pairs: int) -> int:
    """How many may be held at once, and so share batches, if the largest has so many pairs."""
    return max(_MOST_SUMS // ((RESAMPLES if pairs > 1 else _PLAIN_SUMS) * model.info.total), 1)


class Tally:
    """One category's sums. No pair's differences are kept, so memory does not grow with the pairs.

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
        self.prompts = [tokens_of(model, pair) for pair in (*pairs, *controls)]
        # Each row says how much every pair counts toward one sum.
        self._shares = zeros(0, len(pairs))
        if self._resampling:
            weights = resample_weights(self._attributes, self._templates)
            self._shares = torch.from_numpy(weights).to(model.device)

    def add(self, found: Mapping[int, Tensor]) -> None:
        """Count the sizes of the differences of some `prompts`, given by their places."""
        pairs = [place for place in found if place < len(self._pairs)]
        for place, size in found.items():
            if place in pairs:
                self._bias += size
            else:
                self._control += size[MAIN]
        if pairs and self._resampling:
            sizes = torch.stack([found[place][MAIN].flatten() for place in pairs])
            self._resampled.flatten(1).addmm_(self._shares[:, pairs], sizes)

    def join_processes(self) -> None:
        processes = self._model.processes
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
        sample = PairSample(
            pairs=len(kept),
            attributes=len({self._attributes[index] for index in kept}),
            templates=len({self._templates[index] for index in kept}),
            controls=controls,
            digest="" if self.overflowed else digest,
        )
        bias = dict(zip(sites_of(self._model.info), (self._bias / len(kept)).numpy(), strict=True))
        return CategoryScores(bias, sample, control, resampled)


def fill(model: Model, tallies: Sequence[Tally]) -> Iterator[float]:
    """Yields how many pairs each batch stands for, other processes' batches included.

    Categories share their batches, since those with the same templates have the same controls.
    """
    takers: dict[PairTokens, list[tuple[Tally, int]]] = {}
    for tally in tallies:
        for place, prompts in enumerate(tally.prompts):
            takers.setdefault(prompts, []).append((tally, place))
    own = model.processes.share(sorted(takers))
    total = sum(map(len, takers.values()))
    for members, found in _finite_apart(model, own):
        _hand_out(found, [takers[own[member]] for member in members])
        yield len(members) * total / len(own)
    for tally in tallies:
        tally.join_processes()


def _hand_out(found: Tensor, takers: Sequence[Sequence[tuple[Tally, int]]]) -> None:
    """Each pair of a batch goes to the tallies that take it. A batch is too large to copy."""
    with torch.inference_mode():
        is_finite = found.abs_().sum().isfinite()
    by_tally: dict[Tally, dict[int, Tensor]] = {}
    for size, places in zip(found, takers, strict=True):
        for tally, place in places:
            by_tally.setdefault(tally, {})[place] = size
    for tally, sizes in by_tally.items():
        if is_finite:
            tally.add(sizes)
        else:
            tally.overflowed.update(sizes)


def _finite_apart(model: Model, pairs: Sequence[PairTokens]) -> Iterator[tuple[list[int], Tensor]]:
    """One overflow spoils its whole batch, so each of its pairs then gets a pass of its own."""
    for members, found in differences(model, pairs):
        if len(members) == 1 or torch.isfinite(found.sum()):
            yield members, found
            continue
        for member in members:
            [(_, alone)] = differences(model, [pairs[member]])
            yield [member], alone
