"""Folding an edit into a copy of a checkpoint's weights.

The files are rewritten one at a time rather than loaded as a model. So memory is that of one
shard, and every tensor keeps its own dtype and, if the edit leaves it alone, its bytes.
"""

import json
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.modeling_utils import load_state_dict

from fairlens.edits.edit import Edit
from fairlens.engine.anatomy import find_glus
from fairlens.engine.checkpoints import Checkpoint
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
class _Change:
    """Factors for some rows (axis 0) or columns (axis 1) of the weight that `name` ends in."""

    name: str
    shape: torch.Size
    axis: int
    factors: Mapping[int, float]

    def fits(self, key: str, tensor: Tensor) -> bool:
        return f".{key}".endswith(self.name) and tensor.shape == self.shape

    def applied(self, tensor: Tensor) -> Tensor:
        changed, places = tensor.clone(), list(self.factors)
        lines = changed.movedim(self.axis, -1)
        lines[..., places] = (
            lines[..., places].double() * torch.tensor([*self.factors.values()])
        ).to(tensor.dtype)
        if not lines[..., places].isfinite().all():
            raise FairLensError(
                f"The gains overflow the checkpoint's {dtype_name(tensor)}. Use smaller ones."
            )
        return changed


class Folding:
    """`dtypes` are those of the weights that were changed, once `steps` has ended."""

    def __init__(self, checkpoint: Checkpoint, skeleton: PreTrainedModel, edit: Edit) -> None:
        self._checkpoint = checkpoint
        self._changes = list(_changes(skeleton, checkpoint.name, edit))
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
            found = [
                (c, key) for c in self._changes for key in tensors if c.fits(key, tensors[key])
            ]
            for change, key in found:
                tensors[key] = change.applied(tensors[key])
                self.dtypes.add(dtype_name(tensors[key]))
                matched.append(change)
            _save(tensors, folder / name)
        for change in self._changes:
            if (count := matched.count(change)) != 1:
                raise FairLensError(
                    f"{self._checkpoint.name} stores {count} weights like …{change.name}, and "
                    "FairLens needs one. Load and save the model with transformers, and try that."
                )


def dtype_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _changes(skeleton: PreTrainedModel, name: str, edit: Edit) -> Iterator[_Change]:
    """Every gain scales its down column. A gain of 0 also clears its gate and up rows."""
    glus, names = find_glus(skeleton, name), {m: key for key, m in skeleton.named_modules()}
    factors: dict[tuple[nn.Linear, int], dict[int, float]] = {}
    for (layer, neuron), gain in edit.gains.items():
        glu = glus[layer]
        factors.setdefault((glu.down, 1), {})[neuron] = gain
        for projection in (glu.gate, glu.up) if gain == 0 else ():
            row = neuron + (projection.outputs.start or 0)
            factors.setdefault((projection.module, 0), {})[row] = 0.0
    for (module, axis), by_place in factors.items():
        # A checkpoint's names may differ from the loaded model's above the stack of layers.
        parts = names[module].split(".")
        start = max(index for index, part in enumerate(parts) if part.isdigit()) - 1
        for kind, weight in module.named_parameters():
            # down's bias belongs to the layer's output, not to a neuron.
            if axis < weight.dim():
                yield _Change(f".{'.'.join(parts[start:])}.{kind}", weight.shape, axis, by_place)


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
