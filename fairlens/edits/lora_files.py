"""A LoRA's weights as peft stores them, and the record of what FairLens fitted one on."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import TypeAdapter

from fairlens.edits.lora_config import CONFIG, MERGE, Config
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
_OF_THE_ORIGIN = ("model", "revision", "category", "traced", "pair_hashes")
# No text passes through these.
_OTHER_SENSES = re.compile("vision|visual|audio|multi_modal")


class Factors(NamedTuple):
    """The update to a `module`, in peft's name for it, is `scale` × `up` @ `down`."""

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
        """peft's name for another module of the same model."""
        stack = self.module.removesuffix(".{}.{}".format(*self.place))
        return f"{stack}.{layer}.{path}"


class _OriginFile(MethodRecord):
    """`weights` is the digest of the LoRA that it speaks of."""

    format: int = _ORIGIN_FORMAT
    weights: str
    model: str | None
    revision: str | None
    category: str | None
    traced: bool
    pair_hashes: tuple[str, ...]


def read_factors(folder: Path, config: Config) -> dict[tuple[int, str], Factors]:
    """By layer, and the module's path within it."""
    halves: dict[tuple[str, int, str], dict[str, Matrix]] = {}
    for key, tensor in sorted(_tensors(folder).items()):
        if _OTHER_SENSES.search(key):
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
            raise disagreement(f"it gives {module} rank {rank}, and they have rank {len(down)}")
        if config.targets(module, layer) is False:
            raise disagreement(f"they update {module}, which is not among its target_modules")
        scale = config.alpha_of(module) / (math.sqrt(rank) if config.use_rslora else rank)
        factors[layer, path] = Factors(module, down, up, scale)
    if not factors or len(factors) < len(halves):
        raise FairLensError(f"The LoRA does not update one stack of text layers. {MERGE}")
    return factors


def disagreement(how: str) -> FairLensError:
    return FairLensError(
        f"The LoRA's {CONFIG} disagrees with its weights: {how}. Use the two files that were "
        "saved together."
    )


def config_for(factors: Sequence[Factors], origin: Origin) -> Config:
    """For updates of one rank and a scale of 1. peft is told of each module by its whole name."""
    rank, revision = len(factors[0].down), origin.revision or ""
    settings = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": origin.model,
        "revision": revision if is_commit(revision) else None,
        "r": rank,
        "lora_alpha": rank,
        "target_modules": [each.module for each in factors],
    }
    return Config.model_validate(settings)


def is_commit(revision: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{40}", revision))


def origin_bytes(origin: Origin, weights: str) -> bytes:
    known = {name: getattr(origin, name) for name in _OF_THE_ORIGIN}
    return json_bytes(_OriginFile(weights=weights, **known, **MethodRecord.fields_of(origin)))


def read_origin(folder: Path, weights: str) -> Origin | None:
    """None if the folder has none, or if its weights have been trained on since."""
    if not (folder / ORIGIN).is_file():
        return None
    file = read_json(folder / ORIGIN, TypeAdapter(_OriginFile), _ORIGIN_FORMAT, kind="origin file")
    known = {name: getattr(file, name) for name in _OF_THE_ORIGIN}
    return file.origin(**known) if file.weights == weights else None


def lora_files(config: Config, factors: list[Factors]) -> dict[str, bytes]:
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
    """Those of a repair's files that hold its verdict."""
    paths = (folder / name for name in (REPAIR, RESULTS, DECISIONS))
    return {path.name: read_bytes(path, limit=MAX_JSON_BYTES) for path in paths if path.is_file()}
