"""The score file: one safetensors tensor for each category and site, and the rest as metadata."""

import base64
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import BaseModel, Json, ValidationError
from pydantic_core import to_json

from fairlens.engine.identity import ModelInfo
from fairlens.errors import FairLensError, first_line
from fairlens.locate.ranking import Grid
from fairlens.locate.record import ScoredPair, Settings
from fairlens.locate.scores import SITES, Scores
from fairlens.storage.files import PathName, read_start
from fairlens.storage.formats import damaged, require_format

SCORE_FORMAT = 1

_KIND = "score file"


class _Metadata(BaseModel):
    model: str
    revision: str = ""
    dtype: str = ""
    settings: Json[Settings] = Settings()
    pairs_used: Json[tuple[ScoredPair, ...]] = ()
    pairs_left_out: Json[tuple[ScoredPair, ...]] = ()
    # In the metadata, so that every tensor is a {category}/{site}.
    importance: str = ""


def score_file_bytes(scores: Scores) -> bytes:
    metadata = {
        "format": str(SCORE_FORMAT),
        "model": scores.model.name,
        "revision": scores.model.revision,
        "dtype": scores.model.dtype,
        "settings": to_json(scores._settings).decode(),
        "pairs_used": to_json(scores.used).decode(),
        "pairs_left_out": to_json(scores.left_out).decode(),
    }
    if scores._importance is not None:
        metadata["importance"] = base64.b64encode(scores._importance.astype("<f4").data).decode()
    tensors = {
        f"{category}/{site}": scores.bias(category, site=site)
        for category in scores.categories
        for site in SITES
    }
    try:
        return safetensors.numpy.save(tensors, metadata)
    except safetensors.SafetensorError as error:
        raise FairLensError(
            f"The scores cannot be stored ({first_line(error)}). Score fewer or shorter pairs."
        ) from error


def load_scores(path: PathName) -> Scores:
    """Scores from a file that `Scores.save` or `fairlens score` wrote."""
    name = Path(path).name
    read_start(path, 1)
    try:
        with safetensors.safe_open(path, "numpy") as file:
            stored = file.metadata() or {}
            require_format(stored.get("format"), SCORE_FORMAT, name=name, kind=_KIND)
            tensors = {key: file.get_tensor(key).astype(np.float32) for key in list(file.keys())}
        return _scores(_Metadata.model_validate(stored), tensors)
    except ValidationError as error:
        raise damaged(name, _KIND, error) from error
    except (safetensors.SafetensorError, OSError, TypeError, ValueError) as error:
        raise damaged(name, _KIND, first_line(error)) from error


def _scores(metadata: _Metadata, tensors: Mapping[str, Grid]) -> Scores:
    shapes = {tensor.shape for tensor in tensors.values()}
    if len(shapes) != 1 or len(shape := shapes.pop()) != 2 or 0 in shape:
        raise ValueError("its tensors do not share one shape of [layers, neurons]")
    if not all(np.isfinite(tensor).all() for tensor in tensors.values()):
        raise ValueError("some scores are not numbers")
    # safetensors sorts its keys, so the order of the categories comes from the pairs.
    stored = [key.rpartition("/")[0] for key in tensors]
    ordered = [pair.category for pair in metadata.pairs_used if pair.category in stored]
    categories = dict.fromkeys(ordered + stored)
    if missing := {f"{category}/{site}" for category in categories for site in SITES} - {*tensors}:
        raise ValueError(f"it lacks the tensor {min(missing)}")
    importance = np.frombuffer(base64.b64decode(metadata.importance), "<f4")
    return Scores(
        ModelInfo(
            metadata.model, metadata.revision, metadata.dtype, metadata.settings.device, *shape
        ),
        metadata.pairs_used,
        metadata.pairs_left_out,
        metadata.settings,
        {
            category: {site: tensors[f"{category}/{site}"] for site in SITES}
            for category in categories
        },
        importance.reshape(shape) if importance.size else None,
    )
