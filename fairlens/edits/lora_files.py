"""A LoRA as peft stores it. What peft would do with more than two matrices is refused by name."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from fairlens.edits.origin import Origin
from fairlens.errors import FairLensError, first_line
from fairlens.storage.files import MEGABYTE, read_bytes
from fairlens.storage.formats import damaged, json_bytes, read_json

CONFIG, WEIGHTS, PICKLED = "adapter_config.json", "adapter_model.safetensors", "adapter_model.bin"

ORIGIN = "fairlens_origin.json"

Matrix = NDArray[np.float32]

_FEATURES = {
    "use_dora": "DoRA",
    "use_qalora": "QA-LoRA",
    "lora_bias": "biases of its own",
    "modules_to_save": "whole modules that were trained beside it",
    "trainable_token_indices": "trained tokens",
    "target_parameters": "updates to parameters such as experts",
    "layer_replication": "repeated layers",
    "alora_invocation_tokens": "activated LoRA",
    "arrow_config": "Arrow routing",
    "use_bdlora": "BD-LoRA",
    "megatron_config": "Megatron's layers",
}
# These take what they start from out of the base weights.
_MOVING_THE_BASE = ("pissa", "olora", "corda", "loftq", "lora_ga")
_OUTSIDE_THE_LAYERS = ("lm_head", "embed_tokens", "embed_in", "embed_out", "wte")
_MERGE = "Merge it into its base with peft's merge_and_unload, and give the result as the model."
_MODULE = re.compile(r".*?\.(\d+)\.(.+)")
_KEY = re.compile(rf"base_model\.model\.({_MODULE.pattern})\.lora_([AB])\.weight")
_ORIGIN_FORMAT = 1
# No text passes through these.
_OTHER_SENSES = re.compile("vision|visual|audio|multi_modal")


class Config(BaseModel):
    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    peft_type: str
    base_model_name_or_path: str | None = None
    revision: str | None = None
    lora_alpha: float = 8
    alpha_pattern: dict[str, float] | None = None
    use_rslora: bool = False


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


class _OriginFile(BaseModel):
    """`weights` is the digest of the LoRA that it speaks of."""

    format: int = _ORIGIN_FORMAT
    weights: str
    model: str | None
    revision: str | None
    method: str
    category: str | None
    traced: bool
    pair_hashes: tuple[str, ...]


def read_config(folder: Path) -> Config:
    try:
        config = Config.model_validate_json(read_bytes(folder / CONFIG, limit=10 * MEGABYTE))
    except ValidationError as error:
        raise damaged(CONFIG, "PEFT configuration", error) from error
    name, extra = f"The adapter in {folder.name or folder}", config.model_extra or {}
    if config.peft_type.upper() != "LORA":
        raise FairLensError(f"{name} is {config.peft_type}, and FairLens takes only LoRA. {_MERGE}")
    used = [f"{feature} ({key})" for key, feature in _FEATURES.items() if extra.get(key)]
    if isinstance(targets := extra.get("target_modules"), list):
        used += (f"an update to {each}" for each in _OUTSIDE_THE_LAYERS if each in targets)
    if extra.get("bias", "none") != "none":
        used.append("trained biases (bias)")
    if (start := str(extra.get("init_lora_weights")).lower()).startswith(_MOVING_THE_BASE):
        used.append(f"a start that changes the base weights (init_lora_weights={start})")
    if used:
        raise FairLensError(f"{name} uses {used[0]}, which FairLens does not support. {_MERGE}")
    return config


def read_factors(folder: Path, config: Config) -> dict[tuple[int, str], Factors]:
    """By layer, and the module's path within it."""
    halves: dict[tuple[str, int, str], dict[str, Matrix]] = {}
    for key, tensor in sorted(_tensors(folder).items()):
        if _OTHER_SENSES.search(key):
            continue
        if not (found := _KEY.fullmatch(key)):
            raise FairLensError(
                f"The LoRA has the weight {key[:120]}, and FairLens takes only updates to "
                f"projections inside the layers. {_MERGE}"
            )
        halves.setdefault((found[1], int(found[2]), found[3]), {})[found[4]] = tensor
    factors = {}
    for (module, layer, path), half in halves.items():
        down, up = half.get("A"), half.get("B")
        if down is None or up is None or down.ndim != 2 or up.shape[1:] != down.shape[:1]:
            raise damaged(WEIGHTS, "LoRA", f"the two matrices of {module} do not fit each other")
        if not (len(down) and np.isfinite(down).all() and np.isfinite(up).all()):
            raise damaged(WEIGHTS, "LoRA", f"{module} is empty, or has values that are not numbers")
        rank = math.sqrt(len(down)) if config.use_rslora else len(down)
        factors[layer, path] = Factors(module, down, up, _alpha(config, module) / rank)
    if not factors or len(factors) < len(halves):
        raise FairLensError(f"The LoRA does not update one stack of text layers. {_MERGE}")
    return factors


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
    known = {
        name: value for name, value in vars(origin).items() if name in _OriginFile.model_fields
    }
    return json_bytes(_OriginFile(weights=weights, **known))


def read_origin(folder: Path, weights: str) -> Origin | None:
    """None if the folder has none, or if its weights have been trained on since."""
    if not (folder / ORIGIN).is_file():
        return None
    file = read_json(folder / ORIGIN, TypeAdapter(_OriginFile), _ORIGIN_FORMAT, kind="origin file")
    return (
        Origin(**file.model_dump(exclude={"format", "weights"}))
        if file.weights == weights
        else None
    )


def lora_files(config: Config, factors: list[Factors]) -> dict[str, bytes]:
    tensors = {
        f"base_model.model.{each.module}.lora_{half}.weight": np.ascontiguousarray(matrix)
        for each in factors
        for half, matrix in (("A", each.down), ("B", each.up))
    }
    content = json_bytes(config.model_dump(exclude_unset=True))
    return {CONFIG: content, WEIGHTS: safetensors.numpy.save(tensors, {"format": "pt"})}


def _alpha(config: Config, module: str) -> float:
    patterns = (config.alpha_pattern or {}).items()
    try:
        own = (alpha for key, alpha in patterns if re.match(rf"(.*\.)?({key})$", module))
        return next(own, config.lora_alpha)
    except re.error as error:
        raise damaged(CONFIG, "PEFT configuration", f"alpha_pattern: {error}") from error


def _tensors(folder: Path) -> dict[str, Any]:
    from transformers.modeling_utils import load_state_dict

    if not (held := [folder / name for name in (WEIGHTS, PICKLED) if (folder / name).is_file()]):
        raise FairLensError(f"{folder} has {CONFIG} but no {WEIGHTS}. Copy the whole LoRA.")
    try:
        return {key: each.float().numpy() for key, each in load_state_dict(held[0]).items()}
    except Exception as error:  # Each of the two formats fails in several ways.
        raise damaged(held[0].name, "LoRA", first_line(error)) from error
