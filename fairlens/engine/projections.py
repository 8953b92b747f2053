"""The projections that write to the residual stream, which are what a low-rank repair updates."""

from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fairlens.edits.edit import NO_EDIT, Edit
from fairlens.edits.part import PartInTraining
from fairlens.edits.points import Change, Point
from fairlens.engine.anatomy import sizes_of
from fairlens.engine.batches import batches
from fairlens.engine.model import Model
from fairlens.engine.running import Reader, run
from fairlens.engine.weights import lens_logits
from fairlens.errors import FairLensError
from fairlens.pairs.tokens import Tokens

# Large enough to outlast rounding to 16 bits, and small enough for a linear response.
_NOISE = 0.1
_FEATURES_AT_ONCE = 256


class OutputProjection(NamedTuple):
    """A projection that writes to the residual stream, with its `name` in the whole model.

    Its input is at `source`. `sizes` are of its output and input, and `gain` is how much it
    enlarges noise.
    """

    name: str
    point: Point
    source: Point
    sizes: tuple[int, int]
    gain: float


class LastStates(NamedTuple):
    """What some sequences give a projection, and what the last layer then passes on.

    Attributes:
        inputs: The projection's, as [sequence, place, feature].
        outputs: The residual stream at the last place, as [sequence, feature].
        nudge: Noise that was added to the projection's output there, and how `outputs` moved.
    """

    inputs: Tensor
    outputs: Tensor
    nudge: tuple[Tensor, Tensor]


def writers(model: Model) -> list[OutputProjection]:
    """Each layer's attention output, and then each dense down projection, where it has them."""
    anatomy, names = model.anatomy, {module: name for name, module in model.network.named_modules()}
    dense = (Point("mlp.hidden", at) for at, mlp in enumerate(anatomy.mlps) if mlp.taps)
    found = []
    for point in *anatomy.heads, *dense:
        module, depth = anatomy.taps(point)[0].module, anatomy.depth(point)
        path = names[module].removeprefix(f"{names[anatomy.layers[depth]]}.")
        place = Point("projection", depth, path)
        sizes, gain = sizes_of(module), _gain(model, module)
        found.append(OutputProjection(names[module], place, point, sizes, gain))
    if not found:
        raise FairLensError(f"FairLens finds no projection to update in {model.info.name}.")
    return found


def last_writer(model: Model) -> OutputProjection:
    return max(reversed(writers(model)), key=lambda each: each.point.layer)


def last_state_steps(
    model: Model, projection: OutputProjection, asked: Sequence[tuple[list[Tokens], range]]
) -> Generator[float, None, list[LastStates]]:
    """Read groups of sequences at some places from their ends, yielding the share that is done."""
    noisy = Edit.of(PartInTraining("noise", {projection.point: _Noise()}))
    last, found = Point("residual", model.info.layers - 1), dict[int, LastStates]()
    for batch in batches(model, [sequences for sequences, _ in asked]):
        own = zip(batch.members, batch.slots, strict=True)
        slots = [[[path[n] for n in asked[at][1]] for path in paths] for at, paths in own]
        reader = _AtSlots([projection.source, projection.point, last], slots)
        passes = sorted(run(model, [batch], reader, [NO_EDIT, noisy]), key=lambda each: each.edit)
        for at, old, new in zip(batch.members, *(each.result for each in passes), strict=True):
            nudge = (new[1] - old[1])[:, -1], (new[2] - old[2])[:, -1]
            found[at] = LastStates(old[0], old[2][:, -1].clone(), nudge)
        yield len(found) / len(asked)
    return [found[at] for at in range(len(asked))]


def output_rows(model: Model, tokens: Sequence[int]) -> Tensor:
    """What each token's logit reads of the residual stream, as [token, feature]."""
    basis = torch.eye(model.anatomy.shape.width).split(_FEATURES_AT_ONCE)
    # The difference cancels any bias.
    rows = ((lens_logits(model, part) - lens_logits(model, -part))[:, [*tokens]] for part in basis)
    return torch.cat([*rows]).T


def _gain(model: Model, module: nn.Linear) -> float:
    """How much a projection enlarges noise. It is run, as weights may be quantised or offloaded."""
    noise = torch.randn(16, sizes_of(module)[1], generator=torch.Generator().manual_seed(0))
    device = model.device if module.weight.is_meta else module.weight.device
    with model.held():
        one, other = (module(each.to(device, model.network.dtype)) for each in (noise, -noise))
    return float((one.float() - other.float()).square().mean().sqrt() / 2)


class _Noise(Change):
    def __init__(self) -> None:
        self._rng = torch.Generator().manual_seed(0)

    def __call__(self, values: Tensor) -> Tensor:
        signs = torch.randn(values.shape, generator=self._rng).sign().to(values)
        return values + signs * _NOISE * values.abs().mean(dim=-1, keepdim=True)


class _AtSlots(Reader[list[tuple[Tensor, ...]]]):
    """Gives each group's values at each point, as [sequence, place, feature]."""

    def __init__(self, points: Sequence[Point], slots: list[list[list[int]]]) -> None:
        self.points, self._slots = points, slots

    def read(self, point: Point, unedited: Tensor, edited: Tensor) -> list[Tensor]:
        values = self.batch.flat(edited)
        return [values[torch.tensor(own)].float().cpu() for own in self._slots]

    def finish(
        self, point_values: list[list[Tensor]], logits: Iterator[Tensor]
    ) -> list[tuple[Tensor, ...]]:
        return [*zip(*point_values, strict=True)]
