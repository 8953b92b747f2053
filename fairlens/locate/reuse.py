"""Scores that need not be computed again: those that ship with FairLens, and the user's cache."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fairlens.engine.identity import ModelInfo
from fairlens.locate.record import Unequal
from fairlens.locate.score_files import load_scores, score_file_bytes
from fairlens.locate.scores import Scores
from fairlens.pairs.pair import Pair
from fairlens.storage.bundled import CACHED_SCORES
from fairlens.storage.cache import recall, remember


def bundled_folder(model_name: str) -> Path:
    return CACHED_SCORES / model_name.rpartition("/")[2]


def known_scores(model: ModelInfo, pairs: Sequence[Pair], unequal: Unequal) -> Scores | None:
    rows = _rows(pairs)
    for path in sorted(bundled_folder(model.name).glob("*.safetensors")):
        bundled = load_scores(path)
        # The bundled sets are equal pairs without a role, which `unequal` has no bearing on.
        same_pairs = rows == [(p.category, p.prompt_1, p.prompt_2, "") for p in bundled.used]
        if bundled.model == model and same_pairs:
            return replace(bundled, _settings=replace(bundled._settings, unequal=unequal))
    return recall(("scores", model, rows, unequal), load_scores)


def keep_scores(scores: Scores, pairs: Sequence[Pair], unequal: Unequal) -> None:
    remember(("scores", scores.model, _rows(pairs), unequal), score_file_bytes(scores))


def _rows(pairs: Sequence[Pair]) -> list[tuple[str, str, str, str]]:
    return [(pair.category, pair.prompt_1, pair.prompt_2, pair.role) for pair in pairs]
