"""Folding an edit into a copy of a checkpoint's weights.

The files are rewritten one at a time rather than loaded as a model. So memory is that of one
shard, and every tensor keeps its own dtype and, if the edit leaves it alone, its bytes.
"""

import json
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor
from transformers import PreTrainedModel
from transformers.modeling_utils import load_state_dict

from fairlens.edits.edit import Edit
from fairlens.edits.points import Change
from fairlens.engine.anatomy import Anatomy
from fairlens.engine.checkpoints import Checkpoint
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


@dataclass(frozen=True)
class _Fold:
    """A change along one `axis` of the weight whose name ends in `name`."""

    name: str
    shape: torch.Size
    axis: int
    features: tuple[int | None, int | None]
    change: Change

    def fits(self, key: str, tensor: Tensor) -> bool:
        return f".{key}".endswith(self.name) and tensor.shape == self.shape

    def applied(self, tensor: Tensor) -> Tensor:
        changed = tensor.clone()
        lines = changed.movedim(self.axis, -1)[..., slice(*self.features)]
        lines.copy_(self.change(lines))
        if not changed.isfinite().all() and tensor.isfinite().all():
            raise FairLensError(
                f"The gains overflow the checkpoint's {dtype_name(tensor)}. Use smaller ones."
            )
        return changed


class Folding:
    """`dtypes` are those of the weights that were changed, once `steps` has ended."""

    def __init__(self, checkpoint: Checkpoint, skeleton: PreTrainedModel, edit: Edit) -> None:
        self._checkpoint = checkpoint
        self._folds = list(_folds(skeleton, checkpoint.name, edit))
        self.dtypes: set[str] = set()

    def steps(self, folder: Path) -> Iterator[Progress]:
        source, matched = self._checkpoint.folder, []
        with explained(self._checkpoint, "weights"):
            entry = next(filter(Path.is_file, map(source.joinpath, _ENTRY_POINTS)))
            shards = [entry.name]
            if entry.suffix == ".json":
                listed = json.loads(entry.read_bytes())["weight_map"].values()
                shards = sorted({Path(name).name for name in listed})
        if entry.suffix == ".json":
            shutil.copyfile(entry, folder / entry.name)
        for number, name in enumerate(shards):
            yield Progress(f"Writing {name}", number / len(shards))
            with explained(self._checkpoint, "weights"):
                tensors = load_state_dict(source / name)
            found = [(c, key) for c in self._folds for key in tensors if c.fits(key, tensors[key])]
            for change, key in found:
                tensors[key] = change.applied(tensors[key])
                self.dtypes.add(dtype_name(tensors[key]))
                matched.append(change)
            _save(tensors, folder / name)
        for change in self._folds:
            if (count := matched.count(change)) != 1:
                raise FairLensError(
                    f"{self._checkpoint.name} stores {count} weights like …{change.name}, and "
                    "FairLens needs one. Load and save the model with transformers, and try that."
                )


def dtype_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _folds(skeleton: PreTrainedModel, name: str, edit: Edit) -> Iterator[_Fold]:
    """A point that a projection reads is in its columns. One that it writes is in its rows."""
    anatomy, names = Anatomy(skeleton, name), {m: key for key, m in skeleton.named_modules()}
    require_shape(anatomy, [edit])
    for point, change in (each for part in edit.parts for each in part.folds().items()):
        for module, side, features in anatomy.taps(point):
            # A checkpoint's names may differ from the loaded model's above the stack of layers.
            parts, axis = names[module].split("."), int(side == "input")
            start = max(index for index, part in enumerate(parts) if part.isdigit()) - 1
            for kind, weight in module.named_parameters():
                # A bias belongs to a projection's outputs alone.
                if axis < weight.dim():
                    ending = f".{'.'.join(parts[start:])}.{kind}"
                    yield _Fold(ending, weight.shape, axis, (features.start, features.stop), change)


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
