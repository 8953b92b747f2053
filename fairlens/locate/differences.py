"""Measuring how each neuron's activation differs between a pair's prompts, and summing that."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from fairlens.engine.activations import pooled_activations
from fairlens.engine.model import Model
from fairlens.locate.planning import tokens_of
from fairlens.locate.ranking import specificity
from fairlens.locate.record import CategoryScores, Loudness, PairSample, masked, sites_of
from fairlens.locate.stability import RESAMPLES, resample_weights, resampled_tops
from fairlens.pairs.alignment import position_weights
from fairlens.pairs.frames import attributes_of, template_of
from fairlens.pairs.pair import Pair
from fairlens.pairs.prompts import PairTokens

# The index of `down_proj_input` among the sites, whichever others the model has.
MAIN = -1

_MOST_SUMS = 2**25
# The sums for each neuron without resampling: one for each site, and one for the controls.
_PLAIN_SUMS = 4


def differences(model: Model, pairs: Sequence[PairTokens]) -> Iterator[tuple[list[int], Tensor]]:
    """Yield each batch's indices into `pairs`, and prompt 1's mean activations less prompt 2's.

    The differences are [pair, site, layer, neuron].
    """
    groups = [(pair.first, pair.second) for pair in pairs]
    return pooled_activations(model, groups, [position_weights(*pair) for pair in pairs])


def categories_at_once(model: Model, pairs: int) -> int:
    """How many categories' sums fit in memory together, if the largest has so many `pairs`."""
    return max(_MOST_SUMS // ((RESAMPLES if pairs > 1 else _PLAIN_SUMS) * model.info.total), 1)


class DifferenceSums:
    """Running sums of the absolute differences of one category's pairs and controls.

    No single pair's differences are kept, so memory does not grow with the pairs. Resamples are
    summed too, but only if `loudness` is given. Pairs are numbered from 0 and controls after them,
    and `overflowed` has the numbers of those whose activations were not finite.
    """

    def __init__(
        self, model: Model, pairs: list[Pair], controls: list[Pair], loudness: Loudness | None
    ) -> None:
        self.overflowed: set[int] = set()
        self.numbers: dict[PairTokens, list[int]] = {}
        for number, pair in enumerate(pairs + controls):
            self.numbers.setdefault(tokens_of(model, pair), []).append(number)
        self._model, self._count, self._controls = model, len(pairs), controls
        self._attributes = [attributes_of(pair) for pair in pairs]
        self._templates = [template_of(pair) for pair in pairs]
        self._loudest = loudness.loudest if loudness else ()
        self._resampling = loudness is not None and len(pairs) > 1
        zeros = partial(torch.zeros, device=model.device)
        shape = model.info.layers, model.info.neurons
        self._bias, self._control = zeros(len(sites_of(model.info)), *shape), zeros(shape)
        self._resampled = zeros(RESAMPLES * self._resampling, *shape)
        if self._resampling:
            weights = resample_weights(self._attributes, self._templates)
            self._weights = torch.from_numpy(weights).to(model.device)

    def add(self, batch: Sequence[PairTokens], sizes: Tensor | None) -> None:
        """Add this category's share of a batch's absolute differences, or note their overflow."""
        rows = {n: row for row, tokens in enumerate(batch) for n in self.numbers.get(tokens, ())}
        if sizes is None:
            self.overflowed.update(rows)
            return
        # A batch is too large to copy, so its rows are added one by one.
        for number, row in rows.items():
            if number < self._count:
                self._bias += sizes[row]
            else:
                self._control += sizes[row, MAIN]
        if self._resampling and (pairs := [number for number in rows if number < self._count]):
            main = torch.stack([sizes[rows[number], MAIN].flatten() for number in pairs])
            self._resampled.flatten(1).addmm_(self._weights[:, pairs], main)

    def join_processes(self) -> None:
        """Add the sums of any other processes that shared the work."""
        processes = self._model.processes
        self.overflowed = set().union(*processes.gather(self.overflowed))
        sums = self._bias, self._control, self._resampled
        self._bias, self._control, self._resampled = map(processes.add_up, sums)

    def result(self, digest: str) -> CategoryScores | None:
        """The category's scores, or None if all of its pairs overflowed."""
        info = self._model.info
        if not (used := [n for n in range(self._count) if n not in self.overflowed]):
            return None
        controls = tuple(
            (pair.prompt_1, pair.prompt_2)
            for number, pair in enumerate(self._controls, start=self._count)
            if number not in self.overflowed
        )
        control = None
        if controls:
            # Controls are stored in 16 bits. Rounding here makes fresh and stored scores equal.
            mean = (self._control / len(controls)).clamp(max=torch.finfo(torch.float16).max)
            control = mean.half().float().numpy()
        resampled = {}
        if self._resampling:
            totals = masked(self._resampled.numpy(), info) if info.mlps else self._resampled.numpy()
            resampled["bias"] = resampled_tops(totals, np.asarray)
            if control is not None:
                rank = partial(specificity, control=masked(control, info), without=self._loudest)
                resampled["specificity"] = resampled_tops(totals, rank)
        sample = PairSample(
            pairs=len(used),
            attributes=len({self._attributes[number] for number in used}),
            templates=len({self._templates[number] for number in used}),
            controls=controls,
            digest="" if self.overflowed else digest,
        )
        bias = dict(zip(sites_of(info), (self._bias / len(used)).numpy(), strict=True))
        return CategoryScores(bias, sample, control, resampled)


def accumulate(model: Model, categories: Sequence[DifferenceSums]) -> Iterator[float]:
    """Run the categories' pairs and controls through the model, and add up their differences.

    Categories share their batches, since those with the same templates have the same controls.
    It yields how many pairs each batch stands for, other processes' batches included.
    """
    pairs = model.processes.share(sorted({each for sums in categories for each in sums.numbers}))
    total = sum(len(numbers) for sums in categories for numbers in sums.numbers.values())
    for batch, sizes in _absolute_differences(model, pairs):
        for sums in categories:
            sums.add(batch, sizes)
        yield len(batch) * total / len(pairs)
    for sums in categories:
        sums.join_processes()


def _absolute_differences(
    model: Model, pairs: Sequence[PairTokens]
) -> Iterator[tuple[list[PairTokens], Tensor | None]]:
    """Yield batches of pairs with their absolute differences, or None for one that overflows."""
    for members, signed in differences(model, pairs):
        batch = [pairs[member] for member in members]
        with torch.inference_mode():
            sizes = signed.abs_()
        if (is_finite := sizes.sum().isfinite()) or len(batch) == 1:
            yield batch, sizes if is_finite else None
        else:
            # One overflow spoils its whole batch, so each pair gets a pass of its own.
            for pair in batch:
                yield from _absolute_differences(model, [pair])
