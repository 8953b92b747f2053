"""Letting a verdict speak of generated text."""

from dataclasses import replace

from fairlens.behaviour.texts.results import Texts
from fairlens.behaviour.texts.wording import changes_text
from fairlens.edits.edit import Edit
from fairlens.edits.identity import ModelInfo
from fairlens.errors import FairLensError
from fairlens.evaluation.deciding import NO_TEXT
from fairlens.evaluation.results import Evaluation
from fairlens.storage.formats import digest


def require_texts_of(texts: Texts, model: ModelInfo, edit: Edit) -> None:
    if texts.model.revision != model.revision or texts.edit_digest != digest(edit.digest):
        raise FairLensError(
            "The texts were not sampled from this model with this edit. Sample them again with "
            "the same model and edit."
        )


def with_texts(evaluation: Evaluation, texts: Texts) -> Evaluation:
    """The outcome stays the probes'. What the texts show takes the place of a caveat."""
    if not ((verdict := evaluation.verdict) and texts.after):
        return evaluation
    said = changes_text(texts.after, texts.changes)
    caveats = tuple(said if each == NO_TEXT else each for each in verdict.caveats)
    return replace(evaluation, verdict=replace(verdict, caveats=caveats))
