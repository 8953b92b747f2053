"""The result of steering, its stored form, and the results that ship with FairLens."""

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
    """A steering edit's effect on some probes and on neutral text.

    Attributes:
        loss: Steering's loss.
        stereotype_change, keep_retention: As in a `Verdict`, or None without probes of that role.
        drift: The KL divergence from the unedited model on neutral text, in nats a token.
    """

    loss: float
    stereotype_change: float | None
    keep_retention: float | None
    drift: float


@dataclass(frozen=True)
class Steering:
    """The result of `steer`: an edit, and the record of its fit.

    Attributes:
        edit: The fitted gains.
        curve: The `loss`, `stereotype_change`, `keep_retention` and `drift` on fitted probes, for
            the unedited model and then after each step.
        held_out: The same for the finished edit on the tune part, or None without one.
        notes: What was left out, and what the probes lack.
    """

    edit: Edit = field(repr=False)
    curve: tuple[FitMetrics, ...] = field(repr=False)
    held_out: FitMetrics | None
    notes: tuple[str, ...] = ()


class _SteeringRecord(BaseModel):
    """The record of a stored fit. `task` is the digest of its `SteeringTask`."""

    model: ModelInfo
    task: str
    curve: tuple[FitMetrics, ...]
    held_out: FitMetrics | None


class _SteeringFile(EditFile):
    fit: _SteeringRecord


def steering_from_bytes(data: bytes, task: SteeringTask) -> Steering:
    return _steering(*_read(data), task)


def steering_file_bytes(steering: Steering, model: ModelInfo, task: SteeringTask) -> bytes:
    """Serialise a result as an edit file that also holds the record of the fit."""
    fit = _SteeringRecord(
        model=model, task=task.digest, curve=steering.curve, held_out=steering.held_out
    )
    content = json.loads(edit_file_bytes(steering.edit)) | {"fit": fit.model_dump()}
    return json.dumps(content).encode() + b"\n"


def shipped_path(model_name: str, category: str) -> Path:
    return bundled_folder(model_name) / "steering" / f"{category}.json"


def shipped_steering(model_name: str, task: SteeringTask) -> tuple[Steering, ModelInfo] | None:
    """Find the result that ships for a task, and the model as it was loaded for the fit."""
    edit, fit = _shipped(bundled_folder(model_name)).get(task.digest, (None, None))
    if edit is None or fit is None or fit.model.name != model_name:
        return None
    return _steering(edit, fit, task), fit.model


def _steering(edit: Edit, fit: _SteeringRecord, task: SteeringTask) -> Steering:
    """Rebuild a stored result with the task's pair hashes, as some files list the tune part too."""
    fitted = edit.with_origin(pair_hashes=task.pair_hashes)
    return Steering(fitted, fit.curve, fit.held_out, task.notes)


@cache
def _shipped(folder: Path) -> dict[str, tuple[Edit, _SteeringRecord]]:
    found = (_read(path.read_bytes()) for path in folder.glob("steering/*.json"))
    return {fit.task: (edit, fit) for edit, fit in found}


def _read(data: bytes) -> tuple[Edit, _SteeringRecord]:
    file = _SteeringFile.model_validate_json(data)
    neurons = NeuronGains.from_record(file, file.model, file.revision, source="A stored fit")
    return Edit.of(neurons), file.fit
