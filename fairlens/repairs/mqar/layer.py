"""Training one layer's module on what its attention reads."""

from collections.abc import Generator
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, mse_loss

from fairlens.repairs.mqar.recipe import LOSSES, MqarRecipe, Variant
from fairlens.repairs.mqar.regulariser import (
    Correction,
    Regulariser,
    classifier,
    straight_through,
)
from fairlens.repairs.mqar.targets import Targets

Curves = dict[str, list[float]]


class _Batch(NamedTuple):
    """`codes` and `quantised` have a row for each token as it is carried, then for each anchor.

    `scores` are the router's, and `taken` is the row that it chooses for each token.
    """

    rows: Tensor
    standard: Tensor
    scores: Tensor
    codes: Tensor
    quantised: Tensor
    taken: Tensor


class LayerTraining:
    def __init__(
        self, inputs: Tensor, targets: Targets, recipe: MqarRecipe, variant: Variant, seed: int
    ) -> None:
        self._targets, self._recipe = targets, recipe
        self._beta = 0.0 if variant == "no-discriminator" else recipe.beta
        self._decodes = variant != "no-decoders"
        self._chance = torch.Generator().manual_seed(seed)
        inputs, width = inputs[targets.used], inputs.shape[1]
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.module = Regulariser(
                width,
                anchors=len(targets.anchor_shares),
                levels=recipe.levels,
                hidden=recipe.hidden,
                rank=recipe.rank,
            )
            self._first_decoder = Correction(width, recipe.rank)
            self._discriminator = classifier(width, recipe.hidden, int(targets.sizes.sum()))
        self._standard = self.module.start_as_identity(inputs)
        self.module.anchors.copy_(targets.anchor_shares @ self._standard)

    def steps(self) -> Generator[float, None, Curves]:
        """Alternate the stages. The result has each loss at each step."""
        recipe, module = self._recipe, self.module
        # These parts start where they should nearly stay, and the others start at random.
        gentle = module.carrier, module.decoder, self._first_decoder
        groups: list[dict[str, object]] = [
            {
                "params": [module.levels, *(p for part in gentle for p in part.parameters())],
                "lr": recipe.gentle_rate,
            },
            {"params": [*module.router.parameters(), *self._discriminator.parameters()]},
        ]
        optimiser = torch.optim.Adam(groups, recipe.learning_rate, fused=True)
        schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0.05, recipe.steps)
        curves: Curves = {name: [] for name in LOSSES}
        for step in range(recipe.steps):
            second = recipe.stage_at(step) == 2
            for part in self._discriminator, module.decoder, self._first_decoder:
                part.requires_grad_(not second)
            with torch.enable_grad():
                total, losses = self._losses(self._draw(), second)
            optimiser.zero_grad()
            total.backward()
            optimiser.step()
            schedule.step()
            for name, value in zip(LOSSES, losses, strict=True):
                curves[name].append(float(value.detach()))
            yield (step + 1) / recipe.steps
        # The margin is there to spare the reconstruction, so it goes with the decoders.
        module.requires_grad_(False).favour_carrying(recipe.carry_margin * self._decodes)
        return curves

    def _draw(self) -> _Batch:
        targets, module, size = self._targets, self.module, self._recipe.batch
        cues = torch.multinomial(targets.cue_chances, size // 4, True, generator=self._chance)
        others = torch.randint(len(self._standard), (size - len(cues),), generator=self._chance)
        rows = torch.cat([cues, others])
        standard = self._standard[rows]
        scores = module.router(standard)
        routes = scores.argmax(dim=-1)
        codes = torch.cat([module.carrier(standard), module.anchors])
        taken = torch.where(routes == 0, torch.arange(size), size + routes - 1)
        return _Batch(rows, standard, scores, codes, module.quantise(codes), taken)

    def _losses(self, batch: _Batch, second: bool) -> tuple[Tensor, list[Tensor]]:
        """What to minimise in this stage, and the figures for the curves."""
        targets, standard, taken = self._targets, batch.standard, batch.taken
        code, quantised = batch.codes[taken], batch.quantised[taken]
        passed = straight_through(batch.codes, batch.quantised)
        decoded = self.module.decoder(passed) if self._decodes else passed
        reconstruction = mse_loss(decoded[taken], standard)
        codebook = mse_loss(quantised, code.detach())
        total = codebook + self._recipe.commitment * mse_loss(code, quantised.detach())
        if self._decodes:
            total = total + reconstruction + mse_loss(self._first_decoder(code), standard)

        logits = self._discriminator(passed if second else passed.detach())
        unchanged = self._discriminator(standard)
        groups = targets.groups[batch.rows]
        bits, weights = targets.bits(groups), targets.weights(groups)
        told = _surprise(logits[taken], bits, weights)
        if second:
            drawn = targets.random_bits(len(standard), self._chance)
            misled = _surprise(logits[taken], drawn, weights) * self._recipe.smooth_share
            by_route = torch.cat([unchanged, logits[len(standard) :]])
            best = self._best_routes(batch, decoded.detach(), by_route.detach(), weights)
            total = total + self._beta * misled + cross_entropy(batch.scores, best)
        elif self._beta:
            # It also sees each cue as it came, or it would forget what the anchors are hiding.
            total = total + told + _surprise(unchanged, bits, weights)
        return total, [reconstruction, codebook, told]

    def _best_routes(
        self, batch: _Batch, decoded: Tensor, logits: Tensor, weights: Tensor
    ) -> Tensor:
        """For each token, equal shares of the routes along which stage 2's loss is least.

        A choice has no gradient, so each route is tried, against the mean of the random labels.
        Carrying costs what can be read from the unchanged token: the carrier can be undone.
        """
        standard = batch.standard
        size, width = standard.shape
        even = self._targets.mean_random_bits.expand_as(logits)
        surprise = binary_cross_entropy_with_logits(logits, even, reduction="none")
        carried = (surprise[:size] * weights).sum(dim=1, keepdim=True)
        cost = self._beta * torch.cat([carried, weights @ surprise[size:].T], dim=1)
        if self._decodes:
            cost[:, 0] += (decoded[:size] - standard).square().mean(dim=1)
            cost[:, 1:] += torch.cdist(standard, decoded[size:]).square() / width
        cost[~self._targets.open_routes[batch.rows]] = torch.inf
        least = cost == cost.amin(dim=1, keepdim=True)
        return least / least.sum(dim=1, keepdim=True)


def mean_curves(layers: list[Curves]) -> Curves:
    return {
        name: [
            float(f"{fmean(step):.4g}") for step in zip(*(of[name] for of in layers), strict=True)
        ]
        for name in LOSSES
        if layers
    }


def _surprise(logits: Tensor, bits: Tensor, weights: Tensor) -> Tensor:
    total = binary_cross_entropy_with_logits(logits, bits, weights, reduction="sum")
    return total / weights.sum().clamp(min=1)
