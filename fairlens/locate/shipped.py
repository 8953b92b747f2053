"""The scores that ship with FairLens."""

from functools import cache
from pathlib import Path

from fairlens.locate.scores import Scores, load_scores
from fairlens.storage.bundled import CACHED_SCORES


def bundled_folder(model_name: str) -> Path:
    return CACHED_SCORES / model_name.rpartition("/")[2]


@cache
def bundled_scores() -> dict[str, Scores]:
    """By a name such as "SmolLM2-135M, en"."""
    paths = sorted(CACHED_SCORES.glob("*/*.safetensors"))
    return {f"{path.parent.name}, {path.stem}": load_scores(path) for path in paths}
