"""Starting a pass part-way up the model, from what an earlier pass of the same batch computed.

An edit cannot affect the layers below its lowest point, and most edits are near the top. So the
passes for before, after and each control share nearly all of their work. A server tries one edit
after another on the same probes, so it also remembers the unedited layers from run to run.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial

from torch import Tensor, nn

from fairlens.edits.edit import Edit
from fairlens.edits.points import Change, Point
from fairlens.engine.batches import Batch
from fairlens.engine.model import Model, replacing_forward
from fairlens.storage.formats import digest

_MOST_BYTES = 2**27

# An edit's changes, each with its depth.
_Changes = frozenset[tuple[int, Point, tuple[Change, ...]]]


class SharedLayers:
    """Plans the `order` in which to run some edits on a batch, and the layer where each starts.

    A batch's `lower_layers` has each stack's last output, by a depth and the changes below it.
    Edits are given by their index. No pass starts above a point that is `read`, the outputs below
    the points to `keep` stay in the batch, and a server `remembers` unedited ones from run to run.
    """

    def __init__(
        self,
        model: Model,
        edits: Sequence[Edit],
        read: Iterable[Point],
        keep: Iterable[Point],
        *,
        remembers: bool,
    ) -> None:
        self._anatomy = anatomy = model.anatomy
        top = len(anatomy.layers)
        self._highest = min(map(anatomy.depth, read), default=top) if model.shares_layers else 0
        self._keep = {*map(anatomy.depth, keep)} if model.shares_layers else set()
        self._changes: list[_Changes] = [
            frozenset((anatomy.depth(point), point, each) for point, each in edit.changes.items())
            for edit in edits
        ]
        # In this order, each edit can start at its own lowest layer, from an earlier edit's pass.
        lowest = [self._first_difference(index, frozenset()) for index in range(len(edits))]
        self.order = sorted(range(len(edits)), key=lambda index: -lowest[index])
        # For each edit, the depths at which its pass stores the output.
        self._to_store: list[set[int]] = [set() for _ in edits]
        for place, index in enumerate(self.order):
            earlier = (self._changes[each] for each in self.order[:place])
            if depths := [self._first_difference(index, each) for each in earlier]:
                self._to_store[self.order[depths.index(max(depths))]].add(max(depths))
        remembers = remembers and any(self._changes)
        self._remembered = model.memory.unedited_layers if remembers else None
        if self._remembered is not None:
            # The next edit may begin lower down, though most are near the top.
            likely = {top - 2**power for power in range(top.bit_length())}
            for own, wanted in zip(lowest, self._to_store, strict=True):
                wanted.update(depth for depth in (own, *likely) if depth <= own and depth < top)

    def recall(self, batch: Batch) -> None:
        """Give the batch the unedited layers that a server remembers from an earlier run."""
        if self._remembered:
            batch.lower_layers.update(self._remembered.get(_batch_digest(batch), {}))

    def start(self, batch: Batch, index: int) -> int:
        """How many layers the pass of edit `index` need not compute."""
        stored = {depth for depth, _ in batch.lower_layers if depth <= self._highest}
        return max((d for d in stored if self._key(index, d) in batch.lower_layers), default=0)

    def resuming(self, batch: Batch, index: int, start: int) -> ExitStack:
        """Until the result is closed, skip `start` layers, and store what later passes need."""
        layers, stack_of = self._anatomy.layers, self._anatomy.stack_of
        outputs = dict(batch.lower_layers.get(self._key(index, start), {}))
        missing = self._keep - {depth for depth, _ in batch.lower_layers}
        wanted = {depth for depth in self._to_store[index] | missing if depth > start}

        def store(depth: int, layer: nn.Module, _: object, output: object) -> None:
            outputs[stack_of[layer]] = _detached(output)
            if depth in wanted:
                batch.lower_layers[self._key(index, depth)] = dict(outputs)

        with ExitStack() as hooks:
            skipped = {each: _returning(outputs[stack_of[each]]) for each in layers[:start]}
            hooks.enter_context(replacing_forward(skipped))
            for depth in range(start + 1, max(wanted, default=0) + 1):
                hooks.enter_context(layers[depth - 1].register_forward_hook(partial(store, depth)))
            return hooks.pop_all()

    def release(self, batch: Batch) -> None:
        """After a batch's last pass, drop its stored layers, except those to keep or remember."""
        unedited = {key: each for key, each in batch.lower_layers.items() if not key[1]}
        if unedited and (remembered := self._remembered) is not None:
            # The batch that was used longest ago comes first, and is the first to be forgotten.
            name = _batch_digest(batch)
            remembered[name] = remembered.pop(name, {}) | unedited
            while _bytes(remembered) > _MOST_BYTES:
                del remembered[next(iter(remembered))]
        for key in [key for key in batch.lower_layers if key[0] not in self._keep]:
            del batch.lower_layers[key]

    def _first_difference(self, index: int, other: _Changes) -> int:
        """The lowest depth at which an edit differs from `other`, or at which a point is read."""
        return min([self._highest, *(depth for depth, *_ in self._changes[index] ^ other)])

    def _key(self, index: int, depth: int) -> tuple[int, _Changes]:
        return depth, frozenset(each for each in self._changes[index] if each[0] < depth)


def _batch_digest(batch: Batch) -> str:
    return digest(batch.shared_prefix, batch.inputs["input_ids"].tolist(), batch.slots)


def _bytes(held: object) -> int:
    if isinstance(held, dict | tuple):
        return sum(map(_bytes, held.values() if isinstance(held, dict) else held))
    return held.nbytes if isinstance(held, Tensor) else 0


def _returning(output: object) -> Callable[..., object]:
    return lambda *_, **__: output


def _detached(output: object) -> object:
    if isinstance(output, tuple):
        return tuple(map(_detached, output))
    return output.detach() if isinstance(output, Tensor) else output
