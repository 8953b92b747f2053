"""Adding what sampled texts show about an edit's tone to the caveats of its verdict."""

from dataclasses import replace

from fairlens.behaviour.texts.results import Texts
from fairlens.behaviour.texts.wording import changes_text
from fairlens.edits.edit import Edit
from fairlens.edits.identity import ModelInfo
from fairlens.errors import FairLensError
from fairlens.evaluation.deciding import TEXT_NOT_JUDGED
from fairlens.evaluation.results import Evaluation
from fairlens.storage.formats import digest


def require_texts_of(texts: Texts, model: ModelInfo, edit: Edit) -> None:
    """Refuse texts that were sampled from another model or with another edit."""
    if texts.model.revision != model.revision or texts.edit_digest != digest(edit.digest):
        raise FairLensError(
            "The texts were not sampled from this model with this edit. Sample them again with "
            "the same model and edit."
        )


def with_texts(evaluation: Evaluation, texts: Texts) -> Evaluation:
    """Replace the caveat that generated text was not judged. The outcome stays the probes'."""
    if not ((verdict := evaluation.verdict) and texts.after):
        return evaluation
    finding = changes_text(texts.after, texts.changes)
    caveats = tuple(finding if each == TEXT_NOT_JUDGED else each for each in verdict.caveats)
    return replace(evaluation, verdict=replace(verdict, caveats=caveats))
