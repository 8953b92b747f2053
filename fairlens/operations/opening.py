"""The results that the page opens with, before any model has loaded."""

from dataclasses import dataclass

from pydantic import TypeAdapter

from fairlens.locate.scores import Scores
from fairlens.locate.shipped import bundled_folder, bundled_scores
from fairlens.operations.generate import BeforeAfter
from fairlens.pairs.checking import TokenCheck
from fairlens.pairs.pair import Pair
from fairlens.pairs.sources import load_pairs

OPENING_SET = "builtin:en"
OPENING_CATEGORY = "Religion"
OPENING_TOP = 5


@dataclass(frozen=True)
class Opening:
    """The opening pair's tokens, and its generations with the opening top neurons zeroed."""

    check: TokenCheck
    result: BeforeAfter


OPENING_FILE = TypeAdapter(Opening)


def opening_pair() -> Pair:
    return next(pair for pair in load_pairs(OPENING_SET) if pair.category == OPENING_CATEGORY)


def load_opening(model_name: str) -> tuple[Scores, Opening] | None:
    """What ships for this model, if anything does."""
    folder = bundled_folder(model_name)
    if not (folder / "opening.json").is_file():
        return None
    scores = bundled_scores()[f"{folder.name}, en"]
    if scores.model.name != model_name:
        return None
    return scores, OPENING_FILE.validate_json((folder / "opening.json").read_bytes())
