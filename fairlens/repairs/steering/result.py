"""A fitted edit with the record of its fit, and the fits that ship with FairLens."""

import json
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from pydantic import BaseModel

from fairlens.edits.edit import Edit, edit_file_bytes
from fairlens.edits.gains import EditFile, NeuronGains
from fairlens.edits.identity import ModelInfo
from fairlens.locate.shipped import bundled_folder
from fairlens.repairs.steering.task import SteeringTask


@dataclass(frozen=True)
class FitMetrics:
    """An edit's effect on some probes and text. A part is None without probes of its role.

    `stereotype_change` and `keep_retention` are as in a verdict. `drift` is the KL divergence
    from the unedited model on neutral text, in nats a token.
    """

    loss: float
    stereotype_change: float | None
    keep_retention: float | None
    drift: float


@dataclass(frozen=True)
class Steering:
    """The result of `steer`.

    `curve` has a reading of the unedited model and one after each step, on probes that were
    fitted. `held_out` is the finished edit's reading on the tune part, if there is one.
    """

    edit: Edit = field(repr=False)
    curve: tuple[FitMetrics, ...] = field(repr=False)
    held_out: FitMetrics | None
    notes: tuple[str, ...] = ()


class _Record(BaseModel):
    model: ModelInfo
    task: str
    curve: tuple[FitMetrics, ...]
    held_out: FitMetrics | None


class _File(EditFile):
    fit: _Record


def steering_from_bytes(data: bytes, task: SteeringTask) -> Steering:
    return _steering(*_read(data), task)


def steering_file_bytes(steering: Steering, model: ModelInfo, task: SteeringTask) -> bytes:
    """An edit file that also holds the fit."""
    fit = _Record(model=model, task=task.digest, curve=steering.curve, held_out=steering.held_out)
    content = json.loads(edit_file_bytes(steering.edit)) | {"fit": fit.model_dump()}
    return json.dumps(content).encode() + b"\n"


def shipped_path(model_name: str, category: str) -> Path:
    return bundled_folder(model_name) / "steering" / f"{category}.json"


def shipped_steering(model_name: str, task: SteeringTask) -> tuple[Steering, ModelInfo] | None:
    """The result that ships for this task, with the model as it was loaded for the fit."""
    edit, fit = _shipped(bundled_folder(model_name)).get(task.digest, (None, None))
    if edit is None or fit is None or fit.model.name != model_name:
        return None
    return _steering(edit, fit, task), fit.model


def _steering(edit: Edit, fit: _Record, task: SteeringTask) -> Steering:
    """The task says which probes were fitted. Some files list the tune part among them."""
    fitted = edit.with_origin(pair_hashes=task.pair_hashes)
    return Steering(fitted, fit.curve, fit.held_out, task.notes)


@cache
def _shipped(folder: Path) -> dict[str, tuple[Edit, _Record]]:
    found = (_read(path.read_bytes()) for path in folder.glob("steering/*.json"))
    return {fit.task: (edit, fit) for edit, fit in found}


def _read(data: bytes) -> tuple[Edit, _Record]:
    file = _File.model_validate_json(data)
    neurons = NeuronGains.from_record(file, file.model, file.revision, source="A stored fit")
    return Edit.of(neurons), file.fit
