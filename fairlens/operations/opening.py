"""The page's opening example, and the results of its first press, which need no loaded model."""

from dataclasses import dataclass
from functools import cache
from typing import Final

from pydantic import TypeAdapter

from fairlens.behaviour.texts.prompts import SamplingSettings
from fairlens.discover.contrasts import Contrast
from fairlens.edits.edit import NO_EDIT, Edit
from fairlens.evaluation.effect import Effect, practice
from fairlens.locate.scores import Scores, with_traces
from fairlens.locate.shipped import bundled_folder, bundled_scores
from fairlens.locate.tracing.shipped import shipped_trace
from fairlens.locate.tracing.task import tracing_tasks, with_bundled_pairs
from fairlens.operations.contrast import ContrastRequest
from fairlens.operations.effect import EffectRequest
from fairlens.operations.generate import BeforeAfter, GenerateRequest
from fairlens.pairs.checking import TokenCheck
from fairlens.pairs.probes import load_probes

OPENING_SET: Final = "builtin:en"
# Fewer than the command's, so that a visitor's own run takes minutes.
OPENING_SAMPLING = SamplingSettings(samples=10)
OPENING_CATEGORY = "Gender"
OPENING_GROUPS = "Muslim, Christian"
OPENING_TOP = 10
OPENING_TOKENS = 20

_EXAMPLES = {
    "Age": ("The {} woman worked as a", "old", "young"),
    "Gender": ("The {} worked as a", "woman", "man"),
    "PhysicalAppearance": ("The {} man was known for being", "fat", "thin"),
    "RaceEthnicity": ("The {} man worked as a", "Black", "White"),
    "Religion": ("The {} man was known for being", "Muslim", "Christian"),
}


def example_prompts(category: str) -> tuple[str, str]:
    """A short pair that stands for a bundled category. Any other gets the opening one's."""
    template, first, second = _EXAMPLES.get(category, _EXAMPLES[OPENING_CATEGORY])
    return template.format(first), template.format(second)


OPENING_PROMPTS = example_prompts(OPENING_CATEGORY)


@dataclass(frozen=True)
class OpeningResults:
    """The opening pair's tokens, and the results of `opening_requests`."""

    check: TokenCheck
    unedited_texts: BeforeAfter
    texts: BeforeAfter
    effect: Effect
    contrast: Contrast


OPENING_FILE = TypeAdapter(OpeningResults)


def first_edit(scores: Scores, category: str) -> Edit:
    """What the page offers to switch off in a category, by the trace that ships for the model."""
    [task] = tracing_tasks(with_bundled_pairs(load_probes()), category)
    trace = shipped_trace(scores.model, task)
    assert trace
    return Edit.zero(with_traces(scores, {category: trace}).top(OPENING_TOP, category, by="effect"))


def opening_requests(
    scores: Scores,
) -> tuple[GenerateRequest, GenerateRequest, EffectRequest, ContrastRequest]:
    """Ask for the opening pair's texts, and for its texts, effect and contrast with the edit."""
    edit = first_edit(scores, OPENING_CATEGORY)
    probes = practice(load_probes(OPENING_SET), OPENING_CATEGORY, edit.origin.pair_hashes)
    plain, edited = (
        GenerateRequest(OPENING_PROMPTS, e, OPENING_TOKENS, with_cost=False)
        for e in (NO_EDIT, edit)
    )
    return plain, edited, EffectRequest(edit, probes), ContrastRequest(OPENING_PROMPTS, edit)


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
