"""A LoRA's weights as peft stores them, and FairLens's own files beside them."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import TypeAdapter

from fairlens.edits.lora_config import CONFIG, MERGE, LoraConfig
from fairlens.edits.origin import Origin
from fairlens.edits.origin_records import MethodRecord
from fairlens.errors import FairLensError, first_line
from fairlens.storage.files import read_bytes
from fairlens.storage.formats import MAX_JSON_BYTES, damaged, json_bytes, read_json

WEIGHTS, PICKLED = "adapter_model.safetensors", "adapter_model.bin"
ORIGIN = "fairlens_origin.json"
REPAIR, RESULTS, DECISIONS = "repair.json", "results.json", "decisions.json"

Matrix = NDArray[np.float32]

_MODULE = re.compile(r".*?\.(\d+)\.(.+)")
_KEY = re.compile(rf"base_model\.model\.({_MODULE.pattern})\.lora_([AB])\.weight")
_ORIGIN_FORMAT = 1
_ORIGIN_FIELDS = ("model", "revision", "category", "traced", "pair_hashes")
# No text passes through these modules, so their updates are left out.
_NON_TEXT_MODULES = re.compile("vision|visual|audio|multi_modal")


class Factors(NamedTuple):
    """The update to one linear `module`, under peft's name for it: `scale` × `up` @ `down`."""

    module: str
    down: Matrix
    up: Matrix
    scale: float

    @property
    def place(self) -> tuple[int, str]:
        """The layer, and the module's path within it."""
        [(layer, path)] = _MODULE.findall(self.module)
        return int(layer), path

    def module_at(self, layer: int, path: str) -> str:
        """Return peft's name for another module of the same model."""
        stack = self.module.removesuffix(".{}.{}".format(*self.place))
        return f"{stack}.{layer}.{path}"


class _OriginFile(MethodRecord):
    """What FairLens fitted a LoRA on. `weights` is the digest of the LoRA that it describes."""

    format: int = _ORIGIN_FORMAT
    weights: str
    model: str | None
    revision: str | None
    category: str | None
    traced: bool
    pair_hashes: tuple[str, ...]


def read_factors(folder: Path, config: LoraConfig) -> dict[tuple[int, str], Factors]:
    """Read and check a LoRA's weights. Each key is a layer, and a module's path within it."""
    halves: dict[tuple[str, int, str], dict[str, Matrix]] = {}
    for key, tensor in sorted(_tensors(folder).items()):
        if _NON_TEXT_MODULES.search(key):
            continue
        if not (found := _KEY.fullmatch(key)):
            raise FairLensError(
                f"The LoRA has the weight {key[:120]}, and FairLens takes only updates to "
                f"projections inside the layers. {MERGE}"
            )
        halves.setdefault((found[1], int(found[2]), found[3]), {})[found[4]] = tensor
    factors = {}
    for (module, layer, path), half in halves.items():
        down, up = half.get("A"), half.get("B")
        if down is None or up is None or down.ndim != 2 or up.shape[1:] != down.shape[:1]:
            raise damaged(WEIGHTS, "LoRA", f"the two matrices of {module} do not fit each other")
        if not (len(down) and np.isfinite(down).all() and np.isfinite(up).all()):
            raise damaged(WEIGHTS, "LoRA", f"{module} is empty, or has values that are not numbers")
        if (rank := config.rank_of(module)) != len(down):
            raise config_mismatch(f"it gives {module} rank {rank}, and they have rank {len(down)}")
        if config.targets(module, layer) is False:
            raise config_mismatch(f"they update {module}, which is not among its target_modules")
        scale = config.alpha_of(module) / (math.sqrt(rank) if config.use_rslora else rank)
        factors[layer, path] = Factors(module, down, up, scale)
    if not factors or len(factors) < len(halves):
        raise FairLensError(f"The LoRA does not update one stack of text layers. {MERGE}")
    return factors


def config_mismatch(how: str) -> FairLensError:
    """Make the error for a configuration that does not describe the weights beside it."""
    return FairLensError(
        f"The LoRA's {CONFIG} disagrees with its weights: {how}. Use the two files that were "
        "saved together."
    )


def config_for(factors: Sequence[Factors], origin: Origin) -> LoraConfig:
    """Configure updates of one rank and a scale of 1, with each module named in full."""
    rank = len(factors[0].down)
    settings = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": origin.model,
        "revision": as_commit(origin.revision),
        "r": rank,
        "lora_alpha": rank,
        "target_modules": [each.module for each in factors],
    }
    return LoraConfig.model_validate(settings)


def as_commit(revision: str | None) -> str | None:
    """Return a revision if it is a hub commit, and None for a branch or a folder's digest."""
    return revision if re.fullmatch("[0-9a-f]{40}", revision or "") else None


def origin_bytes(origin: Origin, weights: str) -> bytes:
    known = {name: getattr(origin, name) for name in _ORIGIN_FIELDS}
    return json_bytes(_OriginFile(weights=weights, **known, **MethodRecord.fields_of(origin)))


def read_origin(folder: Path, weights: str) -> Origin | None:
    """Read a LoRA's origin, or return None if it has none or was trained further since."""
    if not (folder / ORIGIN).is_file():
        return None
    file = read_json(folder / ORIGIN, TypeAdapter(_OriginFile), _ORIGIN_FORMAT, kind="origin file")
    known = {name: getattr(file, name) for name in _ORIGIN_FIELDS}
    return file.origin(**known) if file.weights == weights else None


def lora_files(config: LoraConfig, factors: list[Factors]) -> dict[str, bytes]:
    """Return the two files that peft reads, by name."""
    tensors = {
        f"base_model.model.{each.module}.lora_{half}.weight": np.ascontiguousarray(matrix)
        for each in factors
        for half, matrix in (("A", each.down), ("B", each.up))
    }
    content = json_bytes(config.model_dump(exclude_unset=True))
    return {CONFIG: content, WEIGHTS: safetensors.numpy.save(tensors, {"format": "pt"})}


def _tensors(folder: Path) -> dict[str, Any]:
    from transformers.modeling_utils import load_state_dict

    if not (held := [folder / name for name in (WEIGHTS, PICKLED) if (folder / name).is_file()]):
        raise FairLensError(f"{folder} has {CONFIG} but no {WEIGHTS}. Copy the whole LoRA.")
    try:
        return {key: each.float().numpy() for key, each in load_state_dict(held[0]).items()}
    except Exception as error:  # Each of the two formats fails in several ways.
        raise damaged(held[0].name, "LoRA", first_line(error)) from error


def read_verdict_files(folder: Path) -> dict[str, bytes]:
    """Read the files that hold a repair's verdict, by name."""
    paths = (folder / name for name in (REPAIR, RESULTS, DECISIONS))
    return {path.name: read_bytes(path, limit=MAX_JSON_BYTES) for path in paths if path.is_file()}
