"""Exporting: a standard checkpoint with an edit in its weights."""

import shutil
from collections.abc import Generator, Iterable
from dataclasses import replace
from pathlib import Path

from fairlens.engine.anatomy import find_glus
from fairlens.engine.checkpoints import LEGAL, Checkpoint, find_checkpoint
from fairlens.engine.edits import Edit, edit_file_bytes, require_applicable
from fairlens.engine.folding import WEIGHT_FILES, Folding
from fairlens.engine.identity import ModelInfo, require_same_model
from fairlens.engine.loading import load_skeleton, tokenizer_of
from fairlens.engine.model import Model
from fairlens.engine.weights import quantisation
from fairlens.errors import FairLensError
from fairlens.evaluation.results import Evaluation, Sweep
from fairlens.handover.card import EDIT_FILE, model_card
from fairlens.progress import Progress, Reporter, finish, ignore_progress
from fairlens.storage.files import PathName
from fairlens.storage.folders import holds_earlier, writing_folder

_CARD = "README.md"
# By name, since users keep their own files beside a model.
_COPIED = (
    "config.json",
    "generation_config.json",
    "*processor_config.json",
    "tokenizer*",
    "vocab*",
    "merges.txt",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template*",
    "*.model",
    "*.tiktoken",
    *LEGAL,
)


def export(
    edit: Edit,
    folder: PathName,
    *,
    model: Model | PathName | None = None,
    revision: str | None = None,
    results: Evaluation | Sweep | None = None,
    overwrite: bool = False,
    progress: Reporter = ignore_progress,
) -> None:
    """Write the edit's model to `folder` with the edit in its weights. No model is run.

    `model` is the one that the edit names, unless given. The model card quotes `results`.
    `overwrite` replaces an earlier export, and nothing else.
    """
    steps = export_steps(
        edit, folder, model=model, revision=revision, results=results, overwrite=overwrite
    )
    finish(steps, progress)


def export_steps(
    edit: Edit,
    destination: PathName,
    *,
    model: Model | PathName | None,
    revision: str | None = None,
    results: Evaluation | Sweep | None,
    overwrite: bool = False,
) -> Generator[Progress, None, None]:
    if not isinstance(edit, Edit):
        raise FairLensError("Export takes the edit first, then the folder: export(edit, folder).")
    if not edit:
        raise FairLensError("The edit changes no neuron, so there is nothing to export. Add some.")
    folder = Path(destination).expanduser()
    yield Progress("Finding the model")
    checkpoint = _source(edit, model, revision)
    _require_free(folder, checkpoint, overwrite)
    skeleton = load_skeleton(checkpoint)
    if scheme := quantisation(skeleton.config):
        raise FairLensError(
            f"{checkpoint.name} is quantised ({scheme}), so an edit cannot be written into its "
            "weights. Export from the unquantised model."
        )
    tokenizer_of(checkpoint)
    glus = find_glus(skeleton, checkpoint.name)
    base = ModelInfo(checkpoint.name, checkpoint.revision(), "", "", len(glus), glus[0].width)
    require_applicable(edit, base)
    evaluation = _evaluation_of(edit, base, results) if results else None

    yield Progress("Fetching the weights")
    checkpoint.fetch_weights(ignore_progress)
    folding = Folding(checkpoint, skeleton, edit)
    earlier = _files(folder, (*_COPIED, *WEIGHT_FILES, EDIT_FILE, _CARD))
    with writing_folder(folder, replacing=earlier) as staged:
        yield from folding.steps(staged)
        for file in _files(checkpoint.folder, _COPIED):
            shutil.copyfile(file, staged / file.name)
        named = Edit(edit.gains)._from(replace(edit._origin, model=edit.model or base.name))
        (staged / EDIT_FILE).write_bytes(edit_file_bytes(named))
        card = model_card(checkpoint, base.revision, edit, evaluation, folding.dtypes)
        (staged / _CARD).write_text(card, encoding="utf-8")


def _source(edit: Edit, model: Model | PathName | None, revision: str | None) -> Checkpoint:
    """On the hub, the revision is the one that the edit was made for, unless another is given."""
    name = model.info.name if isinstance(model, Model) else model or edit.model
    if name is None:
        raise FairLensError("The edit does not name its model. Name one with model=...")
    if revision is None and not Path(name).expanduser().is_dir():
        own = edit._origin.revision if name == edit.model else None
        revision = model.info.revision if isinstance(model, Model) else own
    return find_checkpoint(str(name), revision)


def _require_free(folder: Path, source: Checkpoint, overwrite: bool) -> None:
    if folder.resolve().is_relative_to(source.folder.resolve()):
        raise FairLensError(f"{folder} is, or is inside, the model's own folder. Name another.")
    if holds_earlier(folder, EDIT_FILE, "export") and not overwrite:
        raise FairLensError(
            f"{folder} holds an earlier export. Name another folder, or add --overwrite."
        )


def _evaluation_of(edit: Edit, base: ModelInfo, results: Evaluation | Sweep) -> Evaluation:
    """A card must never quote the verdict on another edit, or on another model."""
    for each in results.evaluations.values() if isinstance(results, Sweep) else [results]:
        if each.edit.gains == edit.gains:
            require_same_model(each.model.name, each.model.revision, base, kind="evaluation")
            return each
    raise FairLensError(
        "The results are those of another edit. Run `fairlens evaluate` with this one, or leave "
        "the results out."
    )


def _files(folder: Path, patterns: Iterable[str]) -> set[Path]:
    return {file for pattern in patterns for file in folder.glob(pattern) if file.is_file()}
