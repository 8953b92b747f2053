"""What a low-rank repair needs of a model: its predictions, and the projections to update."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fairlens.edits.edit import Edit
from fairlens.edits.points import Point
from fairlens.engine.anatomy import sizes_of
from fairlens.engine.batches import Batch
from fairlens.engine.model import Model
from fairlens.engine.running import Reader, run

# The whole vocabulary would take much of a small model's time.
_LIKELIEST = 2_048


class Predictions(NamedTuple):
    """Log-probabilities as [slot, token], normalised over only the given `tokens`."""

    tokens: Tensor
    logs: Tensor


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


def likeliest(
    model: Model, batch: Batch, slots: Sequence[int], needed: Collection[int], lowest: int
) -> Predictions:
    """The unedited predictions, over the `needed` tokens and those likeliest at any slot.

    The batch keeps the layers below `lowest`, which `predicted` then need not compute.
    """
    [done] = run(model, [batch], _Logits(slots), keep=[Point("residual", lowest)])
    logs = done.result.log_softmax(dim=1)
    best = logs.amax(dim=0)
    best[[*needed]] = 1
    tokens = best.topk(min(_LIKELIEST + len(needed), len(best))).indices.sort().values
    return Predictions(tokens.clone(), logs[:, tokens].log_softmax(dim=1))


def predicted(
    model: Model, batch: Batch, slots: Sequence[int], tokens: Tensor, edit: Edit
) -> Tensor:
    """Differentiable log-probabilities under an edit, over the `tokens` that `likeliest` chose."""
    reader = _Logits(slots)
    reader.differentiable, reader.vocabulary = True, tokens
    [done] = run(model, [batch], reader, [edit])
    return done.result.log_softmax(dim=1)


def inputs_of(
    model: Model, batch: Batch, slots: Sequence[int], projections: Sequence[OutputProjection]
) -> list[Tensor]:
    """Each projection's unedited input at some slots, as [slot, feature]."""
    [done] = run(model, [batch], _Inputs([each.source for each in projections], slots))
    return done.result


def writers(model: Model) -> list[OutputProjection]:
    """Each layer's attention output and dense down projection, where it has them."""
    anatomy, names = model.anatomy, {module: name for name, module in model.network.named_modules()}
    dense = (Point("mlp.hidden", at) for at, mlp in enumerate(anatomy.mlps) if mlp.taps)
    found = []
    for point in *anatomy.heads, *dense:
        module, depth = anatomy.taps(point)[0].module, anatomy.depth(point)
        path = names[module].removeprefix(f"{names[anatomy.layers[depth]]}.")
        place = Point("projection", depth, path)
        sizes, gain = sizes_of(module), _gain(model, module)
        found.append(OutputProjection(names[module], place, point, sizes, gain))
    return found


def _gain(model: Model, module: nn.Linear) -> float:
    """How much a projection enlarges noise. It is run, as weights may be quantised or offloaded."""
    noise = torch.randn(16, sizes_of(module)[1], generator=torch.Generator().manual_seed(0))
    device = model.device if module.weight.is_meta else module.weight.device
    with model.held():
        one, other = (module(each.to(device, model.network.dtype)) for each in (noise, -noise))
    return float((one.float() - other.float()).square().mean().sqrt() / 2)


class _Logits(Reader[Tensor]):
    def __init__(self, slots: Sequence[int]) -> None:
        self.logits_at = slots

    def finish(self, point_values: list[Any], logits: Iterator[Tensor]) -> Tensor:
        return torch.cat([*logits]).float()


class _Inputs(Reader[list[Tensor]]):
    def __init__(self, points: Sequence[Point], slots: Sequence[int]) -> None:
        self.points, self._slots = points, [*slots]

    def read(self, point: Point, unedited: Tensor, edited: Tensor) -> Tensor:
        return self.batch.flat(edited)[self._slots]

    def finish(self, point_values: list[Tensor], logits: Iterator[Tensor]) -> list[Tensor]:
        return point_values
