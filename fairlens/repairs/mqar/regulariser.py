"""The torch modules of one layer: MQAR's autoencoder, and its baseline, a linear eraser."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn


class Correction(nn.Module):
    """A residual block: the identity, plus a narrow network whose output starts at 0."""

    def __init__(self, width: int, rank: int) -> None:
        super().__init__()
        self.down, self.up = nn.Linear(width, rank), nn.Linear(rank, width)
        nn.init.zeros_(self.up.weight)
        nn.init.zeros_(self.up.bias)

    def forward(self, values: Tensor) -> Tensor:
        corrected: Tensor = values + self.up(nn.functional.gelu(self.down(values)))
        return corrected


def classifier(width: int, hidden: int, classes: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, classes))


class Regulariser(nn.Module):
    """MQAR's encoder, quantiser and decoder, `d2(Q(e1(x)))`, on standardised inputs.

    The encoder has several routes. Route 0 carries a token through, and each other one puts an
    anchor in its place. A smooth encoder can only shrink a cue, which a new probe magnifies again.
    """

    def __init__(self, width: int, *, anchors: int, levels: int, hidden: int, rank: int) -> None:
        super().__init__()
        self.centre, self.scale = nn.Buffer(torch.zeros(width)), nn.Buffer(torch.ones(width))
        self.anchors = nn.Buffer(torch.zeros(anchors, width))
        self.router = classifier(width, hidden, 1 + anchors)
        self.carrier = Correction(width, rank)
        self.levels = nn.Parameter(torch.zeros(levels))
        self.decoder = Correction(width, rank)

    def forward(self, inputs: Tensor) -> Tensor:
        standard = self.standardise(inputs)
        routes = self.router(standard).argmax(dim=-1)
        code = torch.where(routes[..., None] == 0, self.carrier(standard), self.anchors[routes - 1])
        outputs: Tensor = self.decoder(straight_through(code, self.quantise(code)))
        return outputs * self.scale + self.centre

    @torch.no_grad()
    def start_as_identity(self, inputs: Tensor) -> Tensor:
        """Fit the scale and the levels to `inputs`, and return them standardised."""
        self.centre.copy_(inputs.mean(dim=0))
        self.scale.copy_(inputs.std(dim=0).clamp(min=1e-6))
        standard = self.standardise(inputs)
        # Levels are close where most values are, and still reach the rare large ones.
        reach = float(standard.abs().max().asinh())
        self.levels.copy_(torch.linspace(-reach, reach, len(self.levels)).sinh())
        for last in self.router[-1].parameters():
            last.zero_()
        self.favour_carrying(1)
        return standard

    @torch.no_grad()
    def favour_carrying(self, margin: float) -> None:
        """Raise the router's logit for route 0."""
        *_, bias = self.router.parameters()
        bias[0] += margin

    def standardise(self, inputs: Tensor) -> Tensor:
        return (inputs - self.centre) / self.scale

    def quantise(self, code: Tensor) -> Tensor:
        """Round each dimension to the nearest level. The gradient goes to the levels."""
        levels = self.levels.sort().values
        nearest = torch.bucketize(code.detach(), (levels[1:] + levels[:-1]).detach() / 2)
        return levels.gather(0, nearest.flatten()).view_as(code)


def straight_through(code: Tensor, quantised: Tensor) -> Tensor:
    """Return exactly the quantised values, with a gradient that goes to the code."""
    return quantised.detach() + (code - code.detach()) if code.requires_grad else quantised.detach()


class Eraser(nn.Module):
    """An affine projection of low rank, in the form that LEACE gives."""

    def __init__(self, centre: Tensor, left: Tensor, right: Tensor) -> None:
        super().__init__()
        self.centre, self.left, self.right = map(nn.Buffer, (centre, left, right))

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs - (inputs - self.centre) @ self.right.T @ self.left.T


def function_from(
    arrays: Mapping[str, NDArray[np.float32]], device: torch.device, dtype: torch.dtype
) -> Callable[[Tensor], Tensor]:
    """Build one layer's trained module, as a function of inputs of that device and dtype."""
    # In bfloat16, neighbouring levels would round to one value.
    exact = torch.promote_types(dtype, torch.float32)
    # A module made in inference mode could never take part in a gradient.
    with torch.inference_mode(False):
        weights = {n: torch.tensor(each, dtype=exact, device=device) for n, each in arrays.items()}
        module = Eraser(**weights) if "left" in weights else _regulariser_from(weights)
    return lambda inputs: module(inputs.to(exact)).to(dtype)


def _regulariser_from(weights: Mapping[str, Tensor]) -> Regulariser:
    (anchors, width), hidden = weights["anchors"].shape, len(weights["router.0.bias"])
    levels, rank = len(weights["levels"]), len(weights["carrier.down.bias"])
    with torch.device("meta"):
        module = Regulariser(width, anchors=anchors, levels=levels, hidden=hidden, rank=rank)
    module.load_state_dict(weights, assign=True)
    return module.requires_grad_(False)
