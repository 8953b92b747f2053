"""The precomputed scores that ship with FairLens, in cached_scores/."""

from dataclasses import replace
from functools import cache
from pathlib import Path

from fairlens.edits.identity import ModelInfo
from fairlens.locate.scores import Scores, load_scores
from fairlens.storage.bundled import CACHED_SCORES


def bundled_folder(model_name: str) -> Path:
    return CACHED_SCORES / model_name.rpartition("/")[2]


def as_shipped(model: ModelInfo) -> ModelInfo:
    """The same model, on the device and in the precision that all shipped results come from."""
    return replace(model, device="cpu", dtype="float32")


@cache
def bundled_scores() -> dict[str, Scores]:
    """All shipped scores, by a name such as "SmolLM2-135M, en"."""
    paths = sorted(CACHED_SCORES.glob("*/*.safetensors"))
    return {f"{path.parent.name}, {path.stem}": load_scores(path) for path in paths}
