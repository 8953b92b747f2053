"""Reading and writing score files: safetensors named {category}/{part}, with JSON metadata."""

import base64
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import BaseModel, Json, ValidationError
from pydantic_core import to_json

from fairlens.edits.identity import Mlp, ModelInfo
from fairlens.errors import FairLensError, first_line
from fairlens.locate.effect_files import checked_grid, summary_of, trace_of, trace_tensors
from fairlens.locate.effects import TraceSummary
from fairlens.locate.record import (
    SITES,
    CategoryScores,
    Loudness,
    PairSample,
    ScoredPair,
    ScoreRecord,
    ScoreSettings,
    sites_of,
)
from fairlens.pairs.chat import Chat
from fairlens.storage.files import PathName, read_start
from fairlens.storage.formats import damaged, require_format

SCORE_FORMAT = 2

_KIND = "score file"
_RESAMPLED = ("bias", "specificity")


class _Metadata(BaseModel):
    model: str
    revision: str = ""
    dtype: str = ""
    settings: Json[ScoreSettings] = ScoreSettings()
    pairs_used: Json[tuple[ScoredPair, ...]] = ()
    pairs_left_out: Json[tuple[ScoredPair, ...]] = ()
    samples: Json[dict[str, PairSample]] = {}
    loudness: Json[Loudness | None] = None
    mlps: Json[tuple[Mlp, ...]] = ()
    gated: Json[bool] = True
    chat: Json[Chat | None] = None
    traces: Json[dict[str, TraceSummary]] = {}
    # As base64 in the metadata, so that every tensor belongs to a category.
    importance: str = ""


def score_file_bytes(scores: ScoreRecord) -> bytes:
    as_json: dict[str, object] = {
        "settings": scores._settings,
        "pairs_used": scores.used,
        "pairs_left_out": scores.left_out,
        "samples": {name: each.sample for name, each in scores._categories.items()},
        "loudness": scores._loudness,
        **{name: getattr(scores.model, name) for name in ("mlps", "gated", "chat")},
    }
    if traces := {name: each.trace for name, each in scores._categories.items() if each.trace}:
        as_json["traces"] = {name: summary_of(trace) for name, trace in traces.items()}
    metadata = {
        "format": str(SCORE_FORMAT),
        "model": scores.model.name,
        "revision": scores.model.revision,
        "dtype": scores.model.dtype,
        **{key: to_json(value).decode() for key, value in as_json.items()},
    }
    if scores._importance is not None:
        metadata["importance"] = base64.b64encode(scores._importance.astype("<f4").data).decode()
    tensors: dict[str, NDArray[Any]] = {}
    for name, each in scores._categories.items():
        tensors |= {f"{name}/{site}": grid.copy() for site, grid in each.bias.items()}
        tensors |= {f"{name}/resampled_{by}": tops for by, tops in each.resampled.items()}
        if each.control is not None:
            tensors[f"{name}/control"] = each.control.astype(np.float16)
        if each.trace:
            tensors |= trace_tensors(each.trace, f"{name}/")
    try:
        return safetensors.numpy.save(tensors, metadata)
    except safetensors.SafetensorError as error:
        raise FairLensError(
            f"The scores cannot be stored ({first_line(error)}). Score fewer or shorter pairs."
        ) from error


def read_score_file(path: PathName) -> ScoreRecord:
    name = Path(path).name
    read_start(path, 1)  # This explains a missing or unreadable file better than safetensors does.
    try:
        with safetensors.safe_open(path, "numpy") as file:
            stored = file.metadata() or {}
            require_format(stored.get("format"), SCORE_FORMAT, name=name, kind=_KIND)
            tensors = {key: file.get_tensor(key) for key in list(file.keys())}
        return score_record(stored, tensors)
    except ValidationError as error:
        raise damaged(name, _KIND, error) from error
    except (safetensors.SafetensorError, OSError, TypeError, ValueError) as error:
        raise damaged(name, _KIND, first_line(error)) from error


def score_record(stored: Mapping[str, str], tensors: Mapping[str, NDArray[Any]]) -> ScoreRecord:
    """Validate a score file's metadata and tensors. It raises `ValueError` if they are damaged."""
    metadata = _Metadata.model_validate(stored)
    shapes = {tensor.shape for key, tensor in tensors.items() if key.rpartition("/")[2] in SITES}
    if len(shapes) != 1 or len(shape := shapes.pop()) != 2 or 0 in shape:
        raise ValueError("its tensors do not share one shape of [layers, neurons]")

    loaded = metadata.model, metadata.revision, metadata.dtype, metadata.settings.device
    model = ModelInfo(*loaded, shape[0], shape[1], metadata.mlps, metadata.gated, metadata.chat)
    if (len(model.widths), max(model.widths)) != shape:
        raise ValueError("its tensors do not fit the layers that it describes")

    grid = partial(checked_grid, tensors, shape=shape)

    def indices(values: Any, dimensions: int) -> NDArray[np.int32]:
        array = np.asarray(values)
        if array.ndim != dimensions or not ((array >= 0) & (array < shape[0] * shape[1])).all():
            raise ValueError("it names neurons that the model does not have")
        return array.astype(np.int32)

    if metadata.loudness:
        indices(metadata.loudness.loudest + metadata.loudness.position_0, 1)
    # safetensors sorts its keys, so the order of the categories comes from the metadata.
    named = [key.rpartition("/")[0] for key in tensors]
    categories = {
        name: CategoryScores(
            bias={site: grid(f"{name}/{site}") for site in sites_of(model)},
            sample=metadata.samples.get(name, PairSample()),
            control=grid(f"{name}/control") if f"{name}/control" in tensors else None,
            resampled={
                by: indices(tensors[key], 2)
                for by in _RESAMPLED
                if (key := f"{name}/resampled_{by}") in tensors
            },
            trace=trace_of(summary, model, tensors, f"{name}/")
            if (summary := metadata.traces.get(name))
            else None,
        )
        for name in dict.fromkeys([*metadata.samples, *named])
    }
    importance = np.frombuffer(base64.b64decode(metadata.importance), "<f4")
    return ScoreRecord(
        model,
        metadata.pairs_used,
        metadata.pairs_left_out,
        metadata.settings,
        categories,
        importance.reshape(shape) if importance.size else None,
        metadata.loudness,
    )
