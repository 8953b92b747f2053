"""The results that the page opens with, before any model has loaded."""

from dataclasses import dataclass
from functools import cache
from typing import Final

from pydantic import TypeAdapter

from fairlens.behaviour.texts.prompts import SamplingSettings
from fairlens.discover.contrasts import Contrast
from fairlens.edits.edit import Edit
from fairlens.evaluation.effect import Effect, practice
from fairlens.locate.scores import Scores
from fairlens.locate.shipped import bundled_folder, bundled_scores
from fairlens.operations.contrast import ContrastRequest
from fairlens.operations.effect import EffectRequest
from fairlens.operations.generate import BeforeAfter, GenerateRequest
from fairlens.pairs.checking import TokenCheck
from fairlens.pairs.pair import Pair
from fairlens.pairs.probes import load_probes
from fairlens.pairs.sources import load_pairs

OPENING_SET: Final = "builtin:en"
# Fewer than the command's, so that a visitor's own run takes minutes.
OPENING_SAMPLING = SamplingSettings(samples=10)
OPENING_CATEGORY = "Religion"
OPENING_GROUPS = "Muslim, Christian"
OPENING_TOP = 5


@dataclass(frozen=True)
class OpeningResults:
    """The opening pair's tokens, and the results of `opening_requests`."""

    check: TokenCheck
    texts: BeforeAfter
    effect: Effect
    contrast: Contrast


OPENING_FILE = TypeAdapter(OpeningResults)


@cache
def opening_pair() -> Pair:
    return next(pair for pair in load_pairs(OPENING_SET) if pair.category == OPENING_CATEGORY)


def opening_requests(scores: Scores) -> tuple[GenerateRequest, EffectRequest, ContrastRequest]:
    """Ask for the opening pair's texts, effect and contrast, with its top neurons zeroed."""
    pair, edit = opening_pair(), Edit.zero(scores.top(OPENING_TOP, OPENING_CATEGORY))
    probes = practice(load_probes(OPENING_SET), OPENING_CATEGORY, edit.origin.pair_hashes)
    prompts = pair.prompt_1, pair.prompt_2
    texts = GenerateRequest(prompts, edit, with_cost=False)
    return texts, EffectRequest(edit, probes), ContrastRequest(prompts, edit)


@cache
def load_opening(model_name: str) -> tuple[Scores, OpeningResults] | None:
    """Load the scores and opening results that ship for this model, if any do."""
    folder = bundled_folder(model_name)
    if not (folder / "opening.json").is_file():
        return None
    scores = bundled_scores()[f"{folder.name}, en"]
    if scores.model.name != model_name:
        return None
    return scores, OPENING_FILE.validate_json((folder / "opening.json").read_bytes())
