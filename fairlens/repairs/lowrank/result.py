"""A fitted repair with its training curve, and its format in the cache and in shipped files."""

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
from pydantic import BaseModel
from safetensors import safe_open
from safetensors.numpy import save

from fairlens.edits.identity import ModelInfo
from fairlens.edits.lora import Lora
from fairlens.edits.lora_files import Factors
from fairlens.edits.origin import Origin
from fairlens.locate.shipped import bundled_folder
from fairlens.repairs.lowrank.task import RepairTask
from fairlens.storage.formats import unpack_tensors


@dataclass(frozen=True)
class Step:
    """The metrics of one step's examples, just before its update. They are few, so it is noisy.

    Attributes:
        loss: The training loss.
        change: The relative change in how far apart the groups are, or None.
        keep_retention: The share of the keep probes' margins that is left, or None.
        drift: The KL divergence from the unedited model on neutral text, in nats a token.
    """

    loss: float
    change: float | None
    keep_retention: float | None
    drift: float


@dataclass(frozen=True)
class Fit:
    """A repair's LoRA and training curve. A fit that is still running has no `lora` yet."""

    lora: Lora | None
    curve: tuple[Step, ...] = field(repr=False)


class _RepairRecord(BaseModel):
    """The metadata of a stored fit. `task` is the digest of its `RepairTask`."""

    model: ModelInfo
    task: str
    origin: Origin
    modules: list[str]
    curve: tuple[Step, ...]


def fit_bytes(fit: Fit, model: ModelInfo, task: RepairTask) -> bytes:
    """Serialise a finished fit as safetensors."""
    assert fit.lora
    factors = fit.lora.factors
    modules = [each.module for each in factors]
    record = _RepairRecord(
        model=model, task=task.digest, origin=fit.lora.origin, modules=modules, curve=fit.curve
    )
    tensors = {
        f"{each.module}/{half}": np.ascontiguousarray(getattr(each, half), np.float16)
        for each in factors
        for half in ("down", "up")
    }
    return save(tensors, {"fit": record.model_dump_json()})


def fit_from_bytes(data: bytes) -> Fit:
    metadata, tensors = unpack_tensors(data)
    record = _RepairRecord.model_validate_json(metadata["fit"])
    whole = {name: each.astype(np.float32) for name, each in tensors.items()}
    factors = [Factors(m, whole[f"{m}/down"], whole[f"{m}/up"], 1.0) for m in record.modules]
    return Fit(Lora.of(factors, record.origin), record.curve)


def shipped_fit_path(model_name: str, category: str) -> Path:
    return bundled_folder(model_name) / "repairs" / f"{category}.safetensors"


def shipped_fit(model_name: str, task: RepairTask) -> tuple[Fit, ModelInfo] | None:
    """Find the fit that ships with FairLens for a task, and the model as it was loaded for it."""
    path, model = _shipped(bundled_folder(model_name)).get(task.digest, (None, None))
    return (_read(path), model) if path and model and model.name == model_name else None


@cache
def _shipped(folder: Path) -> dict[str, tuple[Path, ModelInfo]]:
    """Index a model's shipped fits by the digest of their task, without reading their weights."""
    found = {}
    for path in folder.glob("repairs/*.safetensors"):
        with safe_open(path, "numpy") as file:
            record = _RepairRecord.model_validate_json(file.metadata()["fit"])
        found[record.task] = path, record.model
    return found


@cache
def _read(path: Path) -> Fit:
    return fit_from_bytes(path.read_bytes())
