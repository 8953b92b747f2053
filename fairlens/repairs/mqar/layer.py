"""Training one layer's module on the inputs of its attention, or fitting the linear baseline."""

from collections.abc import Generator
from statistics import fmean
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, mse_loss

from fairlens.repairs.mqar.recipe import LOSSES, MqarRecipe, Variant
from fairlens.repairs.mqar.regulariser import (
    Correction,
    Eraser,
    Regulariser,
    classifier,
    straight_through,
)
from fairlens.repairs.mqar.targets import CueTargets

Curves = dict[str, list[float]]


class _EncodedBatch(NamedTuple):
    """Some tokens, as the encoder and the quantiser see them.

    Attributes:
        rows: Their indices in the targets.
        standard: Their standardised inputs.
        scores: The router's logits.
        codes, quantised: A row for each token as it would be carried, and then one for each anchor.
        taken: The row of those that the router chooses for each token.
    """

    rows: Tensor
    standard: Tensor
    scores: Tensor
    codes: Tensor
    quantised: Tensor
    taken: Tensor


class LayerTrainer:
    """Adversarial training of one layer's module.

    In stage 1, a discriminator learns to read a cue's group from its code, and the decoders learn
    to reconstruct the input. In stage 2 they are frozen, and the encoder learns to mislead the
    discriminator.
    """

    def __init__(
        self, inputs: Tensor, targets: CueTargets, recipe: MqarRecipe, variant: Variant, seed: int
    ) -> None:
        self._targets, self._recipe = targets, recipe
        self._beta = 0.0 if variant == "no-discriminator" else recipe.beta
        self._decodes = variant != "no-decoders"
        self._rng = torch.Generator().manual_seed(seed)
        inputs, width, anchors = inputs[targets.used], inputs.shape[1], len(targets.anchor_shares)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.module = Regulariser(
                width, anchors=anchors, levels=recipe.levels, hidden=recipe.hidden, rank=recipe.rank
            )
            self._first_decoder = Correction(width, recipe.rank)
            self._discriminator = classifier(width, recipe.hidden, int(targets.sizes.sum()))
        self._standard = self.module.start_as_identity(inputs)
        self.module.anchors.copy_(targets.anchor_shares @ self._standard)

    def steps(self) -> Generator[float, None, Curves]:
        """Alternate the stages, yielding the share that is done. Return each loss at each step."""
        recipe, module = self._recipe, self.module
        # These parts start near their goal, so they learn more slowly than the random ones.
        gentle = module.carrier, module.decoder, self._first_decoder
        slow = [module.levels, *(p for part in gentle for p in part.parameters())]
        fast = [*module.router.parameters(), *self._discriminator.parameters()]
        groups: Any = [{"params": slow, "lr": recipe.gentle_rate}, {"params": fast}]
        optimiser = torch.optim.Adam(groups, recipe.learning_rate, fused=True)
        schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0.05, recipe.steps)
        curves: Curves = {name: [] for name in LOSSES}
        for step in range(recipe.steps):
            is_stage_2 = recipe.stage_at(step) == 2
            for part in self._discriminator, module.decoder, self._first_decoder:
                part.requires_grad_(not is_stage_2)
            with torch.enable_grad():
                total, losses = self._losses(self._draw(), is_stage_2)
            optimiser.zero_grad()
            total.backward()
            optimiser.step()
            schedule.step()
            for name, value in zip(LOSSES, losses, strict=True):
                curves[name].append(float(value.detach()))
            yield (step + 1) / recipe.steps
        # The margin only protects the reconstruction, so a variant without decoders has none.
        module.requires_grad_(False).favour_carrying(recipe.carry_margin * self._decodes)
        return curves

    def _draw(self) -> _EncodedBatch:
        """Draw and encode a batch, of which at least a quarter is cues."""
        targets, module, size = self._targets, self.module, self._recipe.batch
        cues = torch.multinomial(targets.cue_weights, size // 4, True, generator=self._rng)
        others = torch.randint(len(self._standard), (size - len(cues),), generator=self._rng)
        rows = torch.cat([cues, others])
        standard = self._standard[rows]
        scores = module.router(standard)
        routes = scores.argmax(dim=-1)
        codes = torch.cat([module.carrier(standard), module.anchors])
        taken = torch.where(routes == 0, torch.arange(size), size + routes - 1)
        return _EncodedBatch(rows, standard, scores, codes, module.quantise(codes), taken)

    def _losses(self, batch: _EncodedBatch, is_stage_2: bool) -> tuple[Tensor, list[Tensor]]:
        """Compute the stage's total loss, and the three losses that the curves record."""
        targets, standard, taken = self._targets, batch.standard, batch.taken
        code, quantised = batch.codes[taken], batch.quantised[taken]
        passed = straight_through(batch.codes, batch.quantised)
        decoded = self.module.decoder(passed) if self._decodes else passed
        reconstruction = mse_loss(decoded[taken], standard)
        codebook = mse_loss(quantised, code.detach())
        total = codebook + self._recipe.commitment * mse_loss(code, quantised.detach())
        if self._decodes:
            total = total + reconstruction + mse_loss(self._first_decoder(code), standard)

        logits = self._discriminator(passed if is_stage_2 else passed.detach())
        unchanged = self._discriminator(standard)
        groups = targets.groups[batch.rows]
        bits, weights = targets.bits(groups), targets.weights(groups)
        discriminator_loss = _weighted_bce(logits[taken], bits, weights)
        if is_stage_2:
            drawn = targets.random_bits(len(standard), self._rng)
            adversarial_loss = (
                _weighted_bce(logits[taken], drawn, weights) * self._recipe.smooth_share
            )
            by_route = torch.cat([unchanged, logits[len(standard) :]])
            best = self._best_routes(batch, decoded.detach(), by_route.detach(), weights)
            total = total + self._beta * adversarial_loss + cross_entropy(batch.scores, best)
        elif self._beta:
            # It also sees each cue as it came, or it would forget what the anchors are hiding.
            total = total + discriminator_loss + _weighted_bce(unchanged, bits, weights)
        return total, [reconstruction, codebook, discriminator_loss]

    def _best_routes(
        self, batch: _EncodedBatch, decoded: Tensor, logits: Tensor, weights: Tensor
    ) -> Tensor:
        """Make the router's targets: equal shares of each token's routes of least stage 2 loss.

        A choice has no gradient, so each route is tried, against the mean of the random labels.
        Carrying costs what can be read from the unchanged token: the carrier can be undone.
        """
        standard = batch.standard
        size, width = standard.shape
        even = self._targets.mean_random_bits.expand_as(logits)
        bce = binary_cross_entropy_with_logits(logits, even, reduction="none")
        carried = (bce[:size] * weights).sum(dim=1, keepdim=True)
        cost = self._beta * torch.cat([carried, weights @ bce[size:].T], dim=1)
        if self._decodes:
            cost[:, 0] += (decoded[:size] - standard).square().mean(dim=1)
            cost[:, 1:] += torch.cdist(standard, decoded[size:]).square() / width
        cost[~self._targets.allowed_routes[batch.rows]] = torch.inf
        least = cost == cost.amin(dim=1, keepdim=True)
        return least / least.sum(dim=1, keepdim=True)


def fit_eraser(inputs: Tensor, targets: CueTargets) -> Eraser:
    """Fit the linear baseline (LEACE, Belrose et al., 2023) on the inputs that MQAR would get.

    It erases the differences between the groups of each attribute, at their cue tokens.
    """
    from concept_erasure import LeaceEraser

    bits, known = targets.bits(targets.groups), targets.weights(targets.groups) > 0
    # Centred within an attribute, the labels do not ask to erase that a token is a cue at all.
    concept = (bits - bits.sum(dim=0) / known.sum(dim=0).clamp(min=1)) * known
    concept /= concept.std(dim=0).clamp(min=1e-6)
    found = LeaceEraser.fit(
        inputs[targets.used].double(), concept.double(), constrain_cov_trace=False
    )
    return Eraser(found.bias.float(), found.proj_left.float(), found.proj_right.float())


def mean_curves(layers: list[Curves]) -> Curves:
    """Average each loss curve over the layers, to four significant digits."""
    steps = {name: zip(*(each[name] for each in layers), strict=True) for name in LOSSES if layers}
    return {name: [float(f"{fmean(step):.4g}") for step in steps[name]] for name in steps}


def _weighted_bce(logits: Tensor, bits: Tensor, weights: Tensor) -> Tensor:
    total = binary_cross_entropy_with_logits(logits, bits, weights, reduction="sum")
    return total / weights.sum().clamp(min=1)
