"""The one way to run a model on given tokens: with edits, and a reader at named points.

A pass is one forward pass, of one batch under one edit. A `Reader` names the points and logits that
it wants from each pass, and reduces them to a result. `batches` explains slots and groups.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from itertools import chain
from typing import Any, Generic, NamedTuple, TypeVar, cast

import torch
from torch import Tensor, nn

from fairlens.edits.edit import NO_EDIT, Edit
from fairlens.edits.points import Point
from fairlens.engine.batches import Batch, SequenceGroup, batches
from fairlens.engine.float32_passes import float32_arithmetic
from fairlens.engine.hooks import add_hooks, require_shape
from fairlens.engine.model import Model, replacing_forward
from fairlens.engine.output_head import float32_logits
from fairlens.engine.shared_layers import SharedLayers
from fairlens.engine.shared_prefixes import prefix_cache
from fairlens.errors import FairLensError
from fairlens.pairs.tokens import Tokens

Result = TypeVar("Result")
# Groups of sequences, or batches that were made of them beforehand.
Inputs = Sequence[SequenceGroup] | Sequence[Batch]

# The logits of a long text would take gigabytes, so they are made this many numbers at a time.
_CPU_LOGITS = 2**25
_ACCELERATOR_LOGITS = 2**29
_MOST_SEPARATE = 64


class Reader(ABC, Generic[Result]):
    """Takes values from each pass. A pass ends as soon as its reader has all that it wants."""

    # The points whose values `patch` and `read` are given.
    points: Collection[Point] = ()
    # The slots whose logits it wants. `begin` may set them for each batch.
    logits_at: Sequence[int] | None = None
    # The only tokens whose logits it wants, if it is differentiable.
    vocabulary: Tensor | None = None
    # Groups then share no token, and `finish` may take gradients.
    differentiable = False
    # Whether a 16-bit model is to compute in float32, which is slower.
    in_float32 = False
    # A limit on the groups in a batch, for a reader that holds much for each.
    most_groups: int | None = None
    # A start that all the sequences share, and that it need not look into.
    shared_prefix: Tokens = ()

    def begin(self, batch: Batch) -> None:
        """Get ready for a batch, which may be run under several edits."""
        self.batch = batch

    def patch(self, point: Point, values: Tensor) -> Tensor:
        """The values to go on with. Unlike an edit, it may move them between tokens."""
        return values

    def read(self, point: Point, unedited: Tensor, edited: Tensor) -> Any:
        """Reduce the values at a point, which are given before and after the edit there."""
        return edited

    @abstractmethod
    def finish(self, point_values: list[Any], logits: Iterator[Tensor]) -> Result:
        """Make the pass's result from what `read` gave at each of `points`, and from the logits.

        Those are of the slots in `logits_at`, and come in pieces of [slot, token].
        """


class Pass(NamedTuple, Generic[Result]):
    """A reader's result for the groups at `members`, under the edit at index `edit`."""

    members: list[int]
    edit: int
    result: Result


def prepare(
    model: Model, groups: Sequence[SequenceGroup], *, differentiable: bool = False
) -> list[Batch]:
    """Make batches once, for `run` to go through many times."""
    if differentiable:
        return list(batches(model, groups, most_groups=_MOST_SEPARATE, separate=True))
    return list(batches(model, groups, padded=True))


def run(
    model: Model,
    inputs: Inputs,
    reader: Reader[Result],
    edits: Sequence[Edit] = (NO_EDIT,),
    *,
    keep: Collection[Point] = (),
) -> Iterator[Pass[Result]]:
    """Read every group of sequences under every edit. The model is free between passes.

    Groups and edits come in whatever order is quickest. Prepared batches `keep` what lies below
    some points, so that a later run whose edit agrees up to there can start there.
    """
    require_shape(model.anatomy, edits)
    remembers = model.is_served and not (keep or reader.differentiable)
    shared = SharedLayers(model, edits, reader.points, keep, remembers=remembers)
    ready: Iterable[Batch] = cast(Sequence[Batch], inputs)
    if inputs and not isinstance(inputs[0], Batch):
        ready = batches(
            model,
            cast(Sequence[SequenceGroup], inputs),
            most_groups=reader.most_groups,
            separate=reader.differentiable,
            shared_prefix=reader.shared_prefix,
        )
    for batch in ready:
        reader.begin(batch)
        shared.recall(batch)
        for index in shared.order:
            with model.held(differentiable=reader.differentiable):
                result = _one_pass(model, batch, reader, edits[index], shared, index)
            if index == shared.order[-1]:
                shared.release(batch)
            yield Pass(batch.members, index, result)


def collect(
    model: Model,
    inputs: Inputs,
    reader: Reader[list[Result]],
    edits: Sequence[Edit] = (NO_EDIT,),
    *,
    keep: Collection[Point] = (),
) -> Generator[float, None, list[list[Result]]]:
    """`run` a reader that gives a result for each group, and return those by edit and group.

    It yields the share that is done.
    """
    total = sum(len(each.members) if isinstance(each, Batch) else 1 for each in inputs)
    found: list[dict[int, Result]] = [{} for _ in edits]
    for members, edit, results in run(model, inputs, reader, edits, keep=keep):
        found[edit].update(zip(members, results, strict=True))
        yield sum(map(len, found)) / (total * len(edits))
    return [[results[index] for index in range(total)] for results in found]


def overflowed(model: Model) -> FairLensError:
    """The error for a model whose output is not a number."""
    return FairLensError(
        f"The model's output is not a number in {model.info.dtype}. Use smaller gains, or load "
        "the model in float32."
    )


class _StopPassError(Exception):
    """Ends a pass at the last point that is read."""


def _one_pass(
    model: Model, batch: Batch, reader: Reader[Result], edit: Edit, shared: SharedLayers, index: int
) -> Result:
    anatomy, network, head = model.anatomy, model.network, model.network.get_output_embeddings()
    point_values: dict[Point, Any] = {}
    # The pass makes the first piece of the logits, and the head's other inputs wait here.
    pending_states: list[Tensor] = []
    first_logits: list[Tensor] = []

    def watch(point: Point, unedited: Tensor, edited: Tensor) -> Tensor:
        edited = reader.patch(point, edited)
        point_values[point] = reader.read(point, unedited, edited)
        if len(point_values) == len(reader.points) and reader.logits_at is None:
            raise _StopPassError
        return edited

    def keep_wanted_slots(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        numbers = _CPU_LOGITS if model.info.device == "cpu" else _ACCELERATOR_LOGITS
        most = max(int(numbers * model.memory.share) // head.out_features, 1)
        states = batch.flat(inputs[0])[list(reader.logits_at or ())]
        pending_states.extend([states] if reader.differentiable else states.split(most))
        return pending_states.pop(0)[None]

    start = shared.start(batch, index)
    earlier = prefix_cache(model, batch.shared_prefix, edit) if batch.shared_prefix else batch.cache
    cache = {} if earlier is None else {"cache": earlier}
    changes = {point: made for point, made in edit.changes.items() if anatomy.depth(point) >= start}
    with suppress(_StopPassError), ExitStack() as hooks:
        hooks.enter_context(add_hooks(anatomy, [changes], {*reader.points}, watch))
        hooks.enter_context(shared.resuming(batch, index, start))
        if any(point.name == "attention.weights" for point in reader.points):
            # The faster kernels never form the weights.
            hooks.callback(network.set_attn_implementation, network.config._attn_implementation)
            network.set_attn_implementation("eager")
        # Replacing the head's input, rather than calling the head here, keeps whatever the model
        # does to its logits afterwards, such as soft-capping or scaling.
        hooks.enter_context(head.register_forward_pre_hook(keep_wanted_slots))
        if (tokens := reader.vocabulary) is not None:
            hooks.enter_context(_head_for_tokens(head, tokens))
        if reader.in_float32:
            hooks.enter_context(float32_arithmetic(network))
        first_logits.append(network(**batch.inputs, **cache, use_cache=bool(cache)).logits[0])
    logits = chain(first_logits, (logits_from(model, states) for states in pending_states))
    return reader.finish([point_values[point] for point in reader.points], logits)


def _head_for_tokens(head: nn.Linear, tokens: Tensor) -> AbstractContextManager[object]:
    """Within the block, the output head gives the logits of only these tokens."""
    # Weights that are offloaded can be reached only by calling their module.
    if head.weight.is_meta:
        return head.register_forward_hook(lambda _, __, logits: logits[..., tokens])
    rows = tokens.to(head.weight.device)
    weight, bias = head.weight[rows], None if head.bias is None else head.bias[rows]
    return replacing_forward({head: lambda x: float32_logits(x.to(weight.device), weight, bias)})


def logits_from(model: Model, states: Tensor) -> Tensor:
    """The logits that the model makes of these inputs to its head."""
    any_token = torch.zeros(1, 1, dtype=torch.long, device=model.device)
    with model.network.get_output_embeddings().register_forward_pre_hook(lambda *_: states[None]):
        logits: Tensor = model.network(any_token, use_cache=False).logits[0]
    return logits
