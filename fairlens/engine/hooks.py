"""Hooking edits and readers into a model's modules. No other code changes its activations."""

import inspect
import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn

from fairlens.edits.edit import Changes, Edit
from fairlens.edits.points import EXPERTS, Addition, Change, Place, Point
from fairlens.engine.anatomy import Anatomy, Tap, sizes_of
from fairlens.engine.experts import hooked_forward
from fairlens.engine.model import replacing_forward
from fairlens.errors import FairLensError

# It takes a point and its values before and after editing, and returns those to go on with.
Watcher = Callable[[Point, Tensor, Tensor], Tensor]

# It takes the values at a tap and the module's input, and returns the values to go on with.
_Hook = Callable[[Tensor, Tensor], Tensor]
_Rows = list[int] | slice


def editing(anatomy: Anatomy, edits: Sequence[Edit]) -> ExitStack:
    """Until the result is closed, apply an edit to each row of a batch, or one to all rows."""
    require_shape(anatomy, edits)
    return add_hooks(anatomy, [edit.changes for edit in edits])


def require_shape(anatomy: Anatomy, edits: Iterable[Edit]) -> None:
    """Refuse edits that were made for a model with other layers or sizes."""
    for edit in edits:
        for part in edit.parts:
            part.require_shape(anatomy.shape)
        for point, series in edit.changes.items():
            for change in (each for each in series if isinstance(each, Addition)):
                if (actual := sizes_of(anatomy.taps(point)[0].module)) != change.sizes:
                    raise FairLensError(
                        f"The edit takes {point.path} of layer {point.layer} to have the shape "
                        f"{change.sizes}, and it has {actual}. Use the model that it was made for."
                    )


def add_hooks(
    anatomy: Anatomy,
    by_row: Sequence[Changes],
    watched: Collection[Point] = (),
    watch: Watcher = lambda _, __, edited: edited,
) -> ExitStack:
    """Until the result is closed, make each row's changes, and call `watch` at `watched` points."""
    # At each point, the rows that get each series of changes.
    rows_of: dict[Point, dict[tuple[Change, ...], list[int]]] = {point: {} for point in watched}
    for row, changes in enumerate(by_row):
        for point, series in anatomy.resolve(changes).items():
            if point.name in ("attention.weights", "mlp.routes", "output"):
                raise FairLensError(f"An edit cannot change {point.name}, which can only be read.")
            rows_of.setdefault(point, {}).setdefault(series, []).append(row)
    # A model that has an adapter attached may be run by several threads at once.
    this_pass = threading.local()

    def begin_pass(stack: nn.Module, args: tuple[Any, ...], options: dict[str, Any]) -> None:
        arguments = inspect.signature(stack.forward).bind_partial(*args, **options).arguments
        arguments |= options
        tokens = arguments["inputs_embeds" if arguments.get("input_ids") is None else "input_ids"]
        this_pass.rows, this_pass.last = len(tokens), None
        this_pass.is_first = _first_positions(arguments, tokens.shape[1])

    def apply_changes(
        values: Tensor, series: tuple[Change, ...], rows: _Rows, source: Tensor
    ) -> Tensor:
        for change in series:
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
    def edit_point(point: Point, values: Tensor, source: Tensor) -> Tensor:
        """Edit and watch the values at a point. `source` is the module's input."""
        if point not in rows_of:
            return values
        if anatomy.flattens_rows and values is not None and values.dim() == 2:
            in_rows = (each.unflatten(0, (this_pass.rows, -1)) for each in (values, source))
            return edit_rows(point, *in_rows).flatten(0, 1)
        return edit_rows(point, values, source)

    def edit_rows(point: Point, values: Tensor, source: Tensor) -> Tensor:
        # Query, key and value are given the same tensor, which is changed once.
        last = getattr(this_pass, "last", None)
        if last and last[0] == point and last[1] is values:
            return cast(Tensor, last[2])
        edited = values
        for series, rows in rows_of[point].items():
            if len(rows) == len(by_row):
                edited = apply_changes(values, series, slice(None), source)
            else:
                edited = values.clone() if edited is values else edited
                edited[rows] = apply_changes(values[rows], series, rows, source)
        if point.name == "attention.input":
            this_pass.last = point, values, edited
        return watch(point, values, edited) if point in watched else edited

    def edit_experts(layer: int, place: Place, values: Tensor) -> Tensor:
        return edit_point(Point(place, layer, EXPERTS), values, values)

    with ExitStack() as hooks:
        every = (change for each in rows_of.values() for series in each for change in series)
        if anatomy.flattens_rows or any(change.spares_position_0 for change in every):
            for stack in anatomy.stacks:
                hooks.enter_context(stack.register_forward_pre_hook(begin_pass, with_kwargs=True))
        routed = {}
        # What a projection adds must be there before anything else sees its output.
        for point in sorted(rows_of, key=lambda point: point.name != "projection"):
            for tap in anatomy.taps(point):
                if tap.side == "inside":
                    edit = partial(edit_experts, point.layer)
                    routed[tap.module] = partial(hooked_forward, edit, tap.module)
                elif tap.side == "input":
                    on_tap = partial(_on_input, partial(edit_point, point))
                    hooks.enter_context(tap.module.register_forward_pre_hook(on_tap))
                else:
                    on_tap = partial(_on_output, partial(edit_point, point), tap)
                    hooks.enter_context(tap.module.register_forward_hook(on_tap))
        hooks.enter_context(replacing_forward(routed))
        return hooks.pop_all()


def _on_input(hook: _Hook, _: nn.Module, inputs: tuple[Any, ...]) -> object:
    return hook(inputs[0], inputs[0]), *inputs[1:]


def _on_output(hook: _Hook, tap: Tap, _: nn.Module, inputs: tuple[Any, ...], output: Any) -> object:
    whole = output if isinstance(output, Tensor) else output[int(tap.side == "second output")]
    tapped = whole if tap.features == slice(None) else whole[..., tap.features]
    if (edited := hook(tapped, inputs[0] if inputs else tapped)) is tapped:
        return None
    if tapped is not whole:
        tapped, edited = edited, whole.clone()
        edited[..., tap.features] = tapped
    return edited if whole is output else (edited, *output[1:])


def _first_positions(arguments: dict[str, Any], length: int) -> Tensor:
    """Which tokens begin their sequence, as [row or 1, position], given a stack's arguments."""
    positions, mask, cache = map(arguments.get, ("position_ids", "attention_mask", "cache"))
    if positions is not None and positions.dim() == 2:
        return torch.eq(positions, 0)
    if isinstance(mask, Tensor) and mask.dim() == 2:
        return mask.cumsum(dim=1)[:, -length:] <= 1
    return (torch.arange(length) == -int(cache is not None and cache.get_seq_length()))[None]
