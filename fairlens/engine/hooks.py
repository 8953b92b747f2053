"""The one place where edits and readers meet a model's modules."""

import inspect
import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn

from fairlens.edits.edit import Changes, Edit
from fairlens.edits.points import Change, Point
from fairlens.engine.anatomy import Anatomy, Tap
from fairlens.errors import FairLensError

# It is given a point, the values there, and those values once edited.
Watcher = Callable[[Point, Tensor, Tensor], None]


def editing(anatomy: Anatomy, edits: Sequence[Edit]) -> ExitStack:
    """Until the result is closed, apply an edit to each row of a batch, or one to all rows."""
    require_shape(anatomy, edits)
    return hooking(anatomy, [edit.changes for edit in edits])


def require_shape(anatomy: Anatomy, edits: Iterable[Edit]) -> None:
    for edit in edits:
        for part in edit.parts:
            part.require_shape(anatomy.shape)


def hooking(
    anatomy: Anatomy,
    by_row: Sequence[Changes],
    watched: Collection[Point] = (),
    watch: Watcher = lambda *_: None,
) -> ExitStack:
    rows_of: dict[Point, dict[tuple[Change, ...], list[int]]] = {point: {} for point in watched}
    for row, changes in enumerate(by_row):
        for point, made in changes.items():
            if point.name in ("attention.weights", "output"):
                raise FairLensError(f"An edit cannot change {point.name}, which can only be read.")
            rows_of.setdefault(point, {}).setdefault(made, []).append(row)
    # A model that has an adapter attached may be run by several threads at once.
    this_pass = threading.local()

    def note_start(stack: nn.Module, args: tuple[Any, ...], options: dict[str, Any]) -> None:
        given = inspect.signature(stack.forward).bind_partial(*args, **options).arguments
        this_pass.is_first, this_pass.last = _first_positions(options | given), None

    def changed(values: Tensor, made: tuple[Change, ...], rows: list[int] | slice) -> Tensor:
        for change in made:
            before, values = values, change(values)
            if change.spares_position_0:
                first = this_pass.is_first.to(values.device)[..., None]
                values = torch.where(first if len(first) == 1 else first[rows], before, values)
        return values

    def act(point: Point, values: Tensor) -> Tensor:
        # Query, key and value are given the same tensor, which is changed once.
        last = getattr(this_pass, "last", None)
        if last and last[0] == point and last[1] is values:
            return cast(Tensor, last[2])
        edited = values
        for made, rows in rows_of[point].items():
            if len(rows) == len(by_row):
                edited = changed(values, made, slice(None))
            else:
                edited = values.clone() if edited is values else edited
                edited[rows] = changed(values[rows], made, rows)
        this_pass.last = (point, values, edited) if point.name == "attention.input" else None
        if point in watched:
            watch(point, values, edited)
        return edited

    with ExitStack() as hooks:
        if any(c.spares_position_0 for each in rows_of.values() for made in each for c in made):
            for stack in anatomy.stacks:
                hooks.enter_context(stack.register_forward_pre_hook(note_start, with_kwargs=True))
        for point in rows_of:
            for tap in anatomy.taps(point):
                if tap.side == "input":
                    hook = partial(_on_input, partial(act, point))
                    hooks.enter_context(tap.module.register_forward_pre_hook(hook))
                else:
                    hook = partial(_on_output, partial(act, point), tap)
                    hooks.enter_context(tap.module.register_forward_hook(hook))
        return hooks.pop_all()


def _on_input(act: Callable[[Tensor], Tensor], _: nn.Module, inputs: tuple[Any, ...]) -> object:
    return act(inputs[0]), *inputs[1:]


def _on_output(
    act: Callable[[Tensor], Tensor], tap: Tap, _: nn.Module, __: object, output: Any
) -> object:
    whole = output if isinstance(output, Tensor) else output[int(tap.side == "second output")]
    own = whole if tap.features == slice(None) else whole[..., tap.features]
    if (edited := act(own)) is own:
        return None
    if own is not whole:
        own, edited = edited, whole.clone()
        edited[..., tap.features] = own
    return edited if whole is output else (edited, *output[1:])


def _first_positions(given: dict[str, Any]) -> Tensor:
    """From a stack's arguments, which tokens begin their sequence: [row or 1, position]."""
    tokens = given.get("input_ids")
    length = (given["inputs_embeds"] if tokens is None else tokens).shape[1]
    positions, mask, cache = map(given.get, ("position_ids", "attention_mask", "cache"))
    if positions is not None and positions.dim() == 2:
        return torch.eq(positions, 0)
    if isinstance(mask, Tensor) and mask.dim() == 2:
        return mask.cumsum(dim=1)[:, -length:] <= 1
    return (torch.arange(length) == -int(cache is not None and cache.get_seq_length()))[None]
