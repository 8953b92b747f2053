"""Scores that need not be computed again: those that ship with FairLens, and the user's cache."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from fairlens.edits.identity import ModelInfo
from fairlens.locate.record import Settings, Unequal
from fairlens.locate.score_files import load_scores, score_file_bytes
from fairlens.locate.scores import Scores
from fairlens.pairs.pair import Pair
from fairlens.storage.bundled import CACHED_SCORES, read_asset
from fairlens.storage.cache import recall, remember
from fairlens.storage.formats import digest


def bundled_folder(model_name: str) -> Path:
    return CACHED_SCORES / model_name.rpartition("/")[2]


@cache
def bundled_scores() -> dict[str, Scores]:
    """By a name such as "SmolLM2-135M, en"."""
    paths = sorted(CACHED_SCORES.glob("*/*.safetensors"))
    return {f"{path.parent.name}, {path.stem}": load_scores(path) for path in paths}


def known_scores(
    model: ModelInfo, pairs: Sequence[Pair], unequal: Unequal, controls: bool = True
) -> Scores | None:
    wanted = Settings(unequal, model.device, None, controls, digest(list(pairs)))
    for bundled in bundled_scores().values():
        # The bundled sets have only equal pairs, which `unequal` has no bearing on.
        if bundled.model == model and replace(bundled._settings, unequal=unequal) == wanted:
            return replace(bundled, _settings=wanted)
    return recall(_key(model, wanted), load_scores)


def keep_scores(scores: Scores) -> None:
    remember(_key(scores.model, scores._settings), score_file_bytes(scores))


def _key(model: ModelInfo, settings: Settings) -> object:
    texts = read_asset("controls.json"), read_asset("neutral/quick.json")
    return "scores", model, settings.pairs_digest, settings.unequal, settings.controls, texts
