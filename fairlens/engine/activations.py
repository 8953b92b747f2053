"""Readers of activations, which reduce them to what is wanted as the model computes them.

A reader is what `running.run` takes to collect values from a forward pass.
"""

from collections.abc import Callable, Generator, Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from fairlens.edits.edit import Edit
from fairlens.edits.neurons import Head, Neuron
from fairlens.edits.points import EXPERTS, Place, Point
from fairlens.engine.batches import Batch, SequenceGroup
from fairlens.engine.devices import large_zeros
from fairlens.engine.model import Model
from fairlens.engine.running import Reader, collect, prepare, run
from fairlens.errors import FairLensError
from fairlens.pairs.tokens import Tokens
from fairlens.progress import finish

# How many pooled sums a batch may hold.
_MOST_SUMS = 2**27

# For each sequence of a group, a weight for each position.
PositionWeights = Sequence[Sequence[float]]


class Activations(Reader[list[Tensor]]):
    """Reads the last sequence of each group, as `pick` of its [point, position, feature] values.

    The results are float32, on the CPU. They are the values before any change at that point.
    """

    def __init__(
        self, points: Sequence[Point], pick: Callable[[Tensor], Tensor] = lambda values: values
    ) -> None:
        self.points, self._pick = points, pick

    def read(self, point: Point, unedited: Tensor, edited: Tensor) -> Tensor:
        return self.batch.flat(unedited).float().cpu()

    def finish(self, point_values: list[Tensor], logits: Iterator[Tensor]) -> list[Tensor]:
        values = torch.stack(point_values)
        return [self._pick(values[:, paths[-1]]).contiguous() for paths in self.batch.slots]


class _PooledActivations(Reader[Tensor]):
    """Reads weighted sums of each neuron over a group's positions, under a single edit.

    The sums are written in place, which spares a CPU many page faults.
    """

    def __init__(
        self,
        model: Model,
        weights: Sequence[PositionWeights],
        places: Sequence[Place],
        squared: bool,
    ) -> None:
        pieces = (model.anatomy.pieces_from(place).items() for place in places)
        self._neurons = {point: span for each in pieces for point, span in each}
        self.points = list(self._neurons)
        sums_a_group = len(places) * model.info.layers * model.info.neurons
        self.most_groups = max(int(min(_MOST_SUMS / sums_a_group, 128) * model.memory.share), 1)
        self._model, self._weights, self._places, self._squared = model, weights, places, squared

    def begin(self, batch: Batch) -> None:
        # Weights on a shared prefix are added up here, so those that cancel do so exactly.
        matrix = torch.zeros(len(batch.members), batch.size)
        for row, paths, member in zip(matrix, batch.slots, batch.members, strict=True):
            for path, weights in zip(paths, self._weights[member], strict=True):
                row[path] += torch.tensor(weights)
        self.batch, self._matrix, info = batch, matrix.to(self._model.device), self._model.info
        # Each group weighs only its own few tokens, and a CPU is quicker to skip the others.
        counts, used = matrix.count_nonzero(dim=1), matrix != 0
        self._bags = used.nonzero()[:, 1], counts.cumsum(dim=0) - counts, matrix[used]
        # Layers that are narrower than the widest leave some sums unwritten, so they start at 0.
        shape = len(matrix), len(self._places), info.layers, info.neurons
        self._sums = large_zeros(shape, self._matrix)

    def read(self, point: Point, unedited: Tensor, edited: Tensor) -> None:
        values = self.batch.flat(edited).float()
        values = values.square() if self._squared else values
        if values.is_cpu:
            slots, starts, weights = self._bags
            sums = embedding_bag(slots, values, starts, mode="sum", per_sample_weights=weights)
        else:
            sums = self._matrix.to(values.device) @ values
        span = self._neurons[point]
        self._sums[:, self._places.index(point.name), point.layer, span.start : span.stop] = sums

    def finish(self, point_values: list[None], logits: Iterator[Tensor]) -> Tensor:
        return self._sums


class PeakActivations(Reader[Tensor]):
    """Reads the size of each neuron's largest activation on a sequence: [sequence, layer, neuron].

    The first token is left out, since many neurons fire hugely there whatever it is.
    """

    def __init__(self, model: Model) -> None:
        self._neurons, self._info = model.anatomy.pieces_from("mlp.hidden"), model.info
        self.points = list(self._neurons)

    def read(self, point: Point, unedited: Tensor, edited: Tensor) -> Tensor:
        sizes = self.batch.flat(edited).abs()
        peaks = [sizes[path[1:] or path].amax(dim=0) for [path] in self.batch.slots]
        return torch.stack(peaks).float().cpu()

    def finish(self, point_values: list[Tensor], logits: Iterator[Tensor]) -> Tensor:
        peaks = torch.zeros(len(self.batch.members), self._info.layers, self._info.neurons)
        for (point, span), values in zip(self._neurons.items(), point_values, strict=True):
            peaks[:, point.layer, span.start : span.stop] = values
        return peaks


class _AttentionWeights(Reader[list[Tensor]]):
    def __init__(self, model: Model, head: Head | None) -> None:
        points = (Point("attention.weights", n) for n in range(model.attention_layers))
        self.points = [p for p in points if not head or model.anatomy.depth(p) == head.layer]
        self._name = model.info.name
        self._heads = slice(head.head, head.head + 1) if head else slice(None)

    def read(self, point: Point, unedited: Tensor | None, edited: Tensor) -> Tensor:
        if unedited is None:
            raise FairLensError(f"{self._name} does not give its attention weights.")
        return unedited[0, self._heads].float().mean(dim=0).cpu()

    def finish(self, point_values: list[Tensor], logits: Iterator[Tensor]) -> list[Tensor]:
        return [torch.stack(point_values)]


def pooled_activations(
    model: Model,
    groups: Sequence[SequenceGroup],
    weights: Sequence[PositionWeights],
    *,
    places: Sequence[Place] | None = None,
    squared: bool = False,
) -> Iterator[tuple[list[int], Tensor]]:
    """For each group, the sum over its sequences and positions of weight × activation.

    Each step runs one batch and yields the indices of its groups, with float32 sums of shape
    [group, place, layer, neuron]. The places are by default all that the model's MLPs have.
    """
    reader = _PooledActivations(model, weights, places or model.anatomy.places, squared)
    for members, _, sums in run(model, groups, reader):
        yield members, sums


def attention_weights(
    model: Model, tokens: Tokens, edits: Sequence[Edit], head: Head | None = None
) -> list[Tensor]:
    """For each edit, the mean of the heads' weights, or one head's: [layer, query, key]."""
    reader = _AttentionWeights(model, head)
    found = finish(collect(model.prompted_by(None), [[tokens]], reader, edits))
    return [weights for [weights] in found]


def neuron_activations(model: Model, sequences: Sequence[Tokens], neuron: Neuron) -> list[Tensor]:
    """For each sequence, one neuron's values as [place, position]."""
    pieces = (model.anatomy.pieces(place, neuron.layer).items() for place in model.anatomy.places)
    found = {point: span for each in pieces for point, span in each if neuron.neuron in span}
    index = next(iter(found.values())).index(neuron.neuron)
    reader = Activations(list(found), lambda values: values[..., index])
    return finish(collect(model, [[tokens] for tokens in sequences], reader))[0]


def route_steps(model: Model, sequences: Sequence[Tokens]) -> Generator[float, None, list[Tensor]]:
    """For each sequence, the experts that were chosen: [layer with experts, position, choice]."""
    layers = (layer for layer, mlp in enumerate(model.info.mlps) if mlp.experts)
    reader = Activations([Point("mlp.routes", layer, EXPERTS) for layer in layers], Tensor.long)
    return (yield from collect(model, [[tokens] for tokens in sequences], reader))[0]


class LayerByLayer:
    """Takes many sequences up a model together, stopping at one point after another.

    What is read there can then decide how that layer is changed, before any text reaches the next.
    Memory is that of one layer's activations, and the work that of one pass.
    """

    def __init__(self, model: Model, sequences: Sequence[Tokens]) -> None:
        self._model, self._batches = model, prepare(model, [[tokens] for tokens in sequences])

    def values_at(self, point: Point, edit: Edit) -> Generator[float, None, Tensor]:
        """The values at `point`, before any change there: a row for each token of each sequence."""
        steps = collect(self._model, self._batches, Activations([point]), [edit], keep=[point])
        [found] = yield from steps
        return torch.cat([values[0] for values in found])
