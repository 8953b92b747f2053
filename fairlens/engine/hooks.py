"""The one place where edits and readers meet a model's modules."""

import inspect
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn

from fairlens.edits.edit import Changes, Edit
from fairlens.edits.points import EXPERTS, Addition, Change, Place, Point
from fairlens.engine.anatomy import Anatomy, Tap, sizes_of
from fairlens.engine.experts import forward_through
from fairlens.errors import FairLensError

# It is given a point, the values there, and those values once edited. It gives what goes on.
Watcher = Callable[[Point, Tensor, Tensor], Tensor]

_Acting = Callable[[Tensor, Tensor], Tensor]
_Rows = list[int] | slice


def editing(anatomy: Anatomy, edits: Sequence[Edit]) -> ExitStack:
    """Until the result is closed, apply an edit to each row of a batch, or one to all rows."""
    require_shape(anatomy, edits)
    return hooking(anatomy, [edit.changes for edit in edits])


def require_shape(anatomy: Anatomy, edits: Iterable[Edit]) -> None:
    for edit in edits:
        for part in edit.parts:
            part.require_shape(anatomy.shape)
        for point, made in edit.changes.items():
            for change in (each for each in made if isinstance(each, Addition)):
                if (own := sizes_of(anatomy.taps(point)[0].module)) != change.sizes:
                    raise FairLensError(
                        f"The edit takes {point.path} of layer {point.layer} to have the shape "
                        f"{change.sizes}, and it has {own}. Use the model that it was made for."
                    )


@contextmanager
def replacing_forward(forwards: Mapping[Any, Callable[..., object]]) -> Iterator[None]:
    """Within the block, each module calls the given function in place of its `forward`."""
    # accelerate gives a module a `forward` of its own, which has to come back.
    originals = {module: vars(module).get("forward") for module in forwards}
    try:
        for module, forward in forwards.items():
            vars(module)["forward"] = forward
        yield
    finally:
        for module, original in originals.items():
            vars(module).pop("forward", None)
            if original is not None:
                module.forward = original


def hooking(
    anatomy: Anatomy,
    by_row: Sequence[Changes],
    watched: Collection[Point] = (),
    watch: Watcher = lambda _, __, edited: edited,
) -> ExitStack:
    rows_of: dict[Point, dict[tuple[Change, ...], list[int]]] = {point: {} for point in watched}
    for row, changes in enumerate(by_row):
        for point, made in anatomy.spread(changes).items():
            if point.name in ("attention.weights", "mlp.routes", "output"):
                raise FairLensError(f"An edit cannot change {point.name}, which can only be read.")
            rows_of.setdefault(point, {}).setdefault(made, []).append(row)
    # A model that has an adapter attached may be run by several threads at once.
    this_pass = threading.local()

    def note_start(stack: nn.Module, args: tuple[Any, ...], options: dict[str, Any]) -> None:
        given = inspect.signature(stack.forward).bind_partial(*args, **options).arguments
        given |= options
        tokens = given["inputs_embeds"] if given.get("input_ids") is None else given["input_ids"]
        this_pass.rows, this_pass.last = len(tokens), None
        this_pass.is_first = _first_positions(given, tokens.shape[1])

    def changed(values: Tensor, made: tuple[Change, ...], rows: _Rows, source: Tensor) -> Tensor:
        for change in made:
            before = values
            if isinstance(change, Addition):
                values = (values + change(source[rows]).to(values.device)).to(values.dtype)
            else:
                values = change(values)
            if change.spares_position_0:
                first = this_pass.is_first.to(values.device)[..., None]
                values = torch.where(first if len(first) == 1 else first[rows], before, values)
        return values

    # If this called itself, the pass's activations would live until the next garbage collection.
    def act(point: Point, values: Tensor, source: Tensor) -> Tensor:
        """`source` is what the module was given."""
        if point not in rows_of:
            return values
        if anatomy.flattens and values is not None and values.dim() == 2:
            in_rows = (each.unflatten(0, (this_pass.rows, -1)) for each in (values, source))
            return act_on_rows(point, *in_rows).flatten(0, 1)
        return act_on_rows(point, values, source)

    def act_on_rows(point: Point, values: Tensor, source: Tensor) -> Tensor:
        # Query, key and value are given the same tensor, which is changed once.
        last = getattr(this_pass, "last", None)
        if last and last[0] == point and last[1] is values:
            return cast(Tensor, last[2])
        edited = values
        for made, rows in rows_of[point].items():
            if len(rows) == len(by_row):
                edited = changed(values, made, slice(None), source)
            else:
                edited = values.clone() if edited is values else edited
                edited[rows] = changed(values[rows], made, rows, source)
        if point.name == "attention.input":
            this_pass.last = point, values, edited
        return watch(point, values, edited) if point in watched else edited

    def inside(layer: int, place: Place, values: Tensor) -> Tensor:
        return act(Point(place, layer, EXPERTS), values, values)

    with ExitStack() as hooks:
        spares = (c.spares_position_0 for each in rows_of.values() for made in each for c in made)
        if anatomy.flattens or any(spares):
            for stack in anatomy.stacks:
                hooks.enter_context(stack.register_forward_pre_hook(note_start, with_kwargs=True))
        routed = {}
        # What a projection adds must be there before anything else sees its output.
        for point in sorted(rows_of, key=lambda point: point.name != "projection"):
            for tap in anatomy.taps(point):
                if tap.side == "inside":
                    routed[tap.module] = partial(
                        forward_through, partial(inside, point.layer), tap.module
                    )
                elif tap.side == "input":
                    hook = partial(_on_input, partial(act, point))
                    hooks.enter_context(tap.module.register_forward_pre_hook(hook))
                else:
                    hook = partial(_on_output, partial(act, point), tap)
                    hooks.enter_context(tap.module.register_forward_hook(hook))
        hooks.enter_context(replacing_forward(routed))
        return hooks.pop_all()


def _on_input(act: _Acting, _: nn.Module, inputs: tuple[Any, ...]) -> object:
    return act(inputs[0], inputs[0]), *inputs[1:]


def _on_output(
    act: _Acting, tap: Tap, _: nn.Module, inputs: tuple[Any, ...], output: Any
) -> object:
    whole = output if isinstance(output, Tensor) else output[int(tap.side == "second output")]
    own = whole if tap.features == slice(None) else whole[..., tap.features]
    if (edited := act(own, inputs[0] if inputs else own)) is own:
        return None
    if own is not whole:
        own, edited = edited, whole.clone()
        edited[..., tap.features] = own
    return edited if whole is output else (edited, *output[1:])


def _first_positions(given: dict[str, Any], length: int) -> Tensor:
    """From a stack's arguments, which tokens begin their sequence: [row or 1, position]."""
    positions, mask, cache = map(given.get, ("position_ids", "attention_mask", "cache"))
    if positions is not None and positions.dim() == 2:
        return torch.eq(positions, 0)
    if isinstance(mask, Tensor) and mask.dim() == 2:
        return mask.cumsum(dim=1)[:, -length:] <= 1
    return (torch.arange(length) == -int(cache is not None and cache.get_seq_length()))[None]
