"""Folding an edit into a copy of a checkpoint's weights.

The files are rewritten one at a time rather than loaded as a model. So memory is that of one
shard, and every tensor keeps its own dtype and, if the edit leaves it alone, its bytes.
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


_Alter = Callable[[Tensor], None]


@dataclass(frozen=True, eq=False)
class _Fold:
    """A change to one weight. `forms` has it, in place, for each way that its name may end.

    Those endings begin with the layer. `above` is what comes before that in the loaded model.
    """

    above: frozenset[str]
    forms: dict[str, _Alter]

    def find(self, keys: Collection[str], name: str) -> tuple[str, _Alter]:
        """Of several, such as a vision tower's or a draft head's, the most like the model's own."""
        found = [
            (len(self.above ^ {*f".{key}".removesuffix(ending).split(".")[1:]}), key, ending)
            for ending in self.forms
            for key in keys
            if f".{key}".endswith(ending)
        ]
        if len(best := [each for each in found if each[0] == min(found)[0]]) != 1:
            raise FairLensError(
                f"{name} stores {len(best)} weights like …{next(iter(self.forms))}, and FairLens "
                "needs one. Load and save the model with transformers, and try that."
            )
        return best[0][1], self.forms[best[0][2]]


class Folding:
    """`dtypes` are those of the weights that were changed, once `steps` has ended."""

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
        alters: dict[str, list[_Alter]] = {}
        for key, alter in (fold.find(shard_of, self._checkpoint.name) for fold in self._folds):
            alters.setdefault(key, []).append(alter)
        shards = sorted({Path(name).name for name in shard_of.values()})
        for number, name in enumerate(shards):
            yield Progress(f"Writing {name}", number / len(shards))
            with explained(self._checkpoint, "weights"):
                tensors = load_state_dict(source / name)
                for key in (key for key in alters if Path(shard_of[key]).name == name):
                    self.dtypes.add(dtype_name(tensors[key]))
            for key in alters.keys() & tensors.keys():
                tensors[key] = _altered(tensors[key], alters[key])
            _save(tensors, folder / name)


def dtype_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _altered(tensor: Tensor, alters: list[_Alter]) -> Tensor:
    changed = tensor.to(torch.promote_types(tensor.dtype, torch.float32), copy=True)
    for alter in alters:
        alter(changed)
    changed = changed.to(tensor.dtype)
    if not changed.isfinite().all() and tensor.isfinite().all():
        raise FairLensError(
            f"The gains overflow the checkpoint's {dtype_name(tensor)}. Use smaller ones."
        )
    return changed


def _folds(skeleton: PreTrainedModel, name: str, edit: Edit) -> Iterator[_Fold]:
    anatomy, names = Anatomy(skeleton, name), {m: key for key, m in skeleton.named_modules()}
    require_shape(anatomy, [edit])
    by_part = (anatomy.spread({p: (c,) for p, c in part.folds().items()}) for part in edit.parts)
    changes = [(point, change) for each in by_part for point, [change] in each.items()]
    # Gains act on what a projection gives once any update has been added to it.
    for point, change in sorted(changes, key=lambda each: each[0].name != "projection"):
        for tap in anatomy.taps(point):
            parts = names[tap.module].split(".")
            start = min(index for index, part in enumerate(parts) if part.isdigit()) - 1
            above, own = frozenset(parts[:start]), "." + ".".join(parts[start:])
            if tap.side == "inside":
                for forms in _expert_forms(tap.module, parts[start:], point.name, change):
                    yield _Fold(above, forms)
                continue
            yield _Fold(above, {f"{own}.weight": partial(_in_weight, tap, change)})
            # A bias belongs to a projection's outputs alone.
            scales_bias = tap.side == "output" and not isinstance(change, Addition)
            if scales_bias and tap.module.bias is not None:
                yield _Fold(above, {f"{own}.bias": partial(_along, 0, tap.features, change)})


def _in_weight(tap: Tap, change: Change, weight: Tensor) -> None:
    """A point that a projection reads is in its columns. One that it writes is in its rows."""
    matrix = by_output(tap.module, weight)
    if isinstance(change, Addition):
        matrix += change.matrix()
    else:
        _along(int(tap.side == "input"), tap.features, change, matrix)


def _along(axis: int, features: slice, change: Change, weight: Tensor) -> None:
    lines = weight.movedim(axis, -1)[..., features]
    lines.copy_(change(lines))


def _expert_forms(
    experts: Any, path: list[str], place: Place, change: Change
) -> Iterator[dict[str, _Alter]]:
    """For each expert that is changed. A checkpoint has its weights apart, or all in a stack."""
    count, _, width = experts.down_proj.shape
    role, axis = ("mlp.gate", "mlp.up", "mlp.hidden").index(place), int(place == "mlp.hidden")
    stack = "down_proj" if axis else "gate_up_proj"
    half = slice(width, None) if place == "mlp.up" else slice(width)
    blocks = dict.fromkeys([".".join(path[2:]), *(f"{each}.{EXPERTS}" for each in EXPERT_BLOCKS)])
    starts = [f".{path[0]}.{path[1]}.{block}" for block in blocks]
    for expert in range(count):
        if own := change.within(range(expert * width, (expert + 1) * width)):
            alter = partial(_along, axis, half, own)
            apart = (
                f"{start}.{expert}.{each[role]}.weight"
                for start in starts
                for each in STORED_EXPERTS
            )
            yield dict.fromkeys(apart, partial(_along, axis, slice(None), own)) | {
                f"{start}.{stack}": partial(_in_stack, expert, alter) for start in starts
            }


def _in_stack(expert: int, alter: _Alter, stack: Tensor) -> None:
    alter(stack[expert])


def _save(tensors: dict[str, Tensor], path: Path) -> None:
    # safetensors would leave the file readable by its owner alone.
    path.touch()
    usual = path.stat().st_mode
    try:
        if path.suffix == ".bin":
            torch.save(tensors, path)
        else:
            safetensors.torch.save_file(tensors, path, {"format": "pt"})
    except (safetensors.SafetensorError, RuntimeError) as error:
        # Neither library raises an OSError for a full disk.
        raise OSError(str(error)) from error
    path.chmod(usual)
