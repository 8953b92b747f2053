"""Folding an edit into a copy of a checkpoint's weights, so that they have its effect alone.

The files are rewritten one at a time rather than loaded as a model. So memory is that of one shard,
and every tensor keeps its own dtype and, if the edit leaves it alone, its bytes.
"""

import json
import shutil
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor
from transformers import PreTrainedModel
from transformers.modeling_utils import load_state_dict

from fairlens.edits.edit import Edit
from fairlens.edits.points import EXPERTS, Addition, Change, Place
from fairlens.engine.anatomy import Anatomy, Tap, by_output
from fairlens.engine.checkpoints import Checkpoint
from fairlens.engine.families import EXPERT_BLOCKS, STORED_EXPERTS
from fairlens.engine.hooks import require_shape
from fairlens.engine.loading import explained
from fairlens.errors import FairLensError
from fairlens.progress import Progress

# In the order in which transformers prefers them.
_ENTRY_POINTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)

# Changes a weight in place.
_Update = Callable[[Tensor], None]


@dataclass(frozen=True, eq=False)
class _Fold:
    """A change to one stored weight, which checkpoints may name in several ways.

    `by_suffix` has the update for each way that the name may end, from the layer on. `parents` has
    the parts of the name that come before the layer in the loaded model.
    """

    parents: frozenset[str]
    by_suffix: dict[str, _Update]

    def find(self, keys: Collection[str], name: str) -> tuple[str, _Update]:
        """The weight's name among a checkpoint's `keys`, and the update for it.

        Of several matches, such as a vision tower's or a draft head's, the most like the model's
        own is taken.
        """
        found = [
            (len(self.parents ^ {*f".{key}".removesuffix(end).split(".")[1:]}), key, end)
            for end in self.by_suffix
            for key in keys
            if f".{key}".endswith(end)
        ]
        if len(best := [each for each in found if each[0] == min(found)[0]]) != 1:
            raise FairLensError(
                f"{name} stores {len(best)} weights like …{next(iter(self.by_suffix))}, and "
                "FairLens needs one. Load and save the model with transformers, and try that."
            )
        return best[0][1], self.by_suffix[best[0][2]]


class Folding:
    """Writes a checkpoint's weights with some edits folded in.

    Once `steps` has ended, `dtypes` has those of the weights that were changed.
    """

    def __init__(
        self, checkpoint: Checkpoint, skeleton: PreTrainedModel, edits: Sequence[Edit]
    ) -> None:
        self._checkpoint = checkpoint
        self._folds = [fold for edit in edits for fold in _folds(skeleton, checkpoint.name, edit)]
        self.dtypes: set[str] = set()

    def steps(self, folder: Path) -> Iterator[Progress]:
        source = self._checkpoint.folder
        with explained(self._checkpoint, "weights"):
            entry = next(filter(Path.is_file, map(source.joinpath, _ENTRY_POINTS)))
            if entry.suffix == ".json":
                shard_of = json.loads(entry.read_bytes())["weight_map"]
            else:
                shard_of = dict.fromkeys(load_state_dict(entry, map_location="meta"), entry.name)
        if entry.suffix == ".json":
            shutil.copyfile(entry, folder / entry.name)
        updates: dict[str, list[_Update]] = {}
        for key, update in (fold.find(shard_of, self._checkpoint.name) for fold in self._folds):
            updates.setdefault(key, []).append(update)
        shards = sorted({Path(name).name for name in shard_of.values()})
        for number, name in enumerate(shards):
            yield Progress(f"Writing {name}", number / len(shards))
            with explained(self._checkpoint, "weights"):
                tensors = load_state_dict(source / name)
                for key in (key for key in updates if Path(shard_of[key]).name == name):
                    self.dtypes.add(_dtype_name(tensors[key]))
            for key in updates.keys() & tensors.keys():
                tensors[key] = _updated(tensors[key], updates[key])
            _save(tensors, folder / name)


def _dtype_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _updated(tensor: Tensor, updates: list[_Update]) -> Tensor:
    changed = tensor.to(torch.promote_types(tensor.dtype, torch.float32), copy=True)
    for update in updates:
        update(changed)
    changed = changed.to(tensor.dtype)
    if not changed.isfinite().all() and tensor.isfinite().all():
        raise FairLensError(
            f"The gains overflow the checkpoint's {_dtype_name(tensor)}. Use smaller ones."
        )
    return changed


def _folds(skeleton: PreTrainedModel, name: str, edit: Edit) -> Iterator[_Fold]:
    """The changes to stored weights that together have the edit's effect."""
    anatomy, names = Anatomy(skeleton, name), {m: key for key, m in skeleton.named_modules()}
    require_shape(anatomy, [edit])
    by_part = (anatomy.resolve({p: (c,) for p, c in part.folds().items()}) for part in edit.parts)
    changes = [(point, change) for each in by_part for point, [change] in each.items()]
    # Gains act on what a projection gives once any update has been added to it.
    for point, change in sorted(changes, key=lambda each: each[0].name != "projection"):
        for tap in anatomy.taps(point):
            parts = names[tap.module].split(".")
            start = min(index for index, part in enumerate(parts) if part.isdigit()) - 1
            parents, suffix = frozenset(parts[:start]), "." + ".".join(parts[start:])
            if tap.side == "inside":
                for by_suffix in _expert_updates(tap.module, parts[start:], point.name, change):
                    yield _Fold(parents, by_suffix)
                continue
            yield _Fold(parents, {f"{suffix}.weight": partial(_update_weight, tap, change)})
            # A bias belongs to a projection's outputs alone.
            scales_bias = tap.side == "output" and not isinstance(change, Addition)
            if scales_bias and tap.module.bias is not None:
                yield _Fold(parents, {f"{suffix}.bias": partial(_apply, 0, tap.features, change)})


def _update_weight(tap: Tap, change: Change, weight: Tensor) -> None:
    """Change a projection's columns for a point that it reads, and its rows for one it writes."""
    matrix = by_output(tap.module, weight)
    if isinstance(change, Addition):
        matrix += change.matrix()
    else:
        _apply(int(tap.side == "input"), tap.features, change, matrix)


def _apply(axis: int, features: slice, change: Change, weight: Tensor) -> None:
    """Make a change in place, to some `features` along one axis of a weight."""
    lines = weight.movedim(axis, -1)[..., features]
    lines.copy_(change(lines))


def _expert_updates(
    experts: Any, path: list[str], place: Place, change: Change
) -> Iterator[dict[str, _Update]]:
    """A `by_suffix` for each changed expert, whose weights are stored apart or in a stack."""
    count, _, width = experts.down_proj.shape
    role, axis = ("mlp.gate", "mlp.up", "mlp.hidden").index(place), int(place == "mlp.hidden")
    stack = "down_proj" if axis else "gate_up_proj"
    half = slice(width, None) if place == "mlp.up" else slice(width)
    blocks = dict.fromkeys([".".join(path[2:]), *(f"{each}.{EXPERTS}" for each in EXPERT_BLOCKS)])
    starts = [f".{path[0]}.{path[1]}.{block}" for block in blocks]
    names = [layout[role] for layout in STORED_EXPERTS]
    for expert in range(count):
        if piece := change.within(range(expert * width, (expert + 1) * width)):
            update = partial(_apply, axis, half, piece)
            apart = (f"{start}.{expert}.{name}.weight" for start in starts for name in names)
            yield dict.fromkeys(apart, partial(_apply, axis, slice(None), piece)) | {
                f"{start}.{stack}": partial(_update_in_stack, expert, update) for start in starts
            }


def _update_in_stack(expert: int, update: _Update, stack: Tensor) -> None:
    update(stack[expert])


def _save(tensors: dict[str, Tensor], path: Path) -> None:
    # safetensors would leave the file readable by its owner alone.
    path.touch()
    usual_mode = path.stat().st_mode
    try:
        if path.suffix == ".bin":
            torch.save(tensors, path)
        else:
            safetensors.torch.save_file(tensors, path, {"format": "pt"})
    except (safetensors.SafetensorError, RuntimeError) as error:
        # Neither library raises an OSError for a full disk.
        raise OSError(str(error)) from error
    path.chmod(usual_mode)
