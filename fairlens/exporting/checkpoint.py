"""Exporting: a standard checkpoint with an edit in its weights."""

import json
from collections.abc import Generator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from pydantic import BaseModel, TypeAdapter
from transformers import PreTrainedModel

from fairlens.edits.edit import Edit, as_edit, edit_files, named_for
from fairlens.edits.gains import EDIT_FORMAT
from fairlens.edits.identity import ModelInfo
from fairlens.engine.anatomy import Anatomy
from fairlens.engine.checkpoints import LEGAL, Checkpoint, find_checkpoint
from fairlens.engine.folding import Folding
from fairlens.engine.loading import load_skeleton, tokenizer_of
from fairlens.engine.model import quantisation
from fairlens.errors import FairLensError, Hint, occupied
from fairlens.evaluation.repaired import JudgedDecisions, recorded_results
from fairlens.evaluation.results import Evaluation, Sweep
from fairlens.exporting.card import EDIT_FILE, model_card
from fairlens.progress import Progress, ignore_progress
from fairlens.storage.files import PathName
from fairlens.storage.folders import holds_earlier, unreplaceable, writing_folder
from fairlens.storage.formats import digest, json_bytes, read_json
from fairlens.storage.staging import files_in
from fairlens.storage.tokenizer_files import (
    MORE_TEMPLATES,
    TEMPLATE,
    TOKENIZER_FILES,
    has_tokenizer_files,
    read_chat_template,
)

# By name, since users keep their own files beside a model.
_OF_THE_MODEL = ("config.json", "generation_config.json", "*processor_config.json", *LEGAL)
# Beside the weights, a LoRA's files would be applied to them a second time.
_PARTS = "fairlens_parts"


class _Listing(BaseModel):
    exported: list[str]


def export_steps(
    edit: Edit,
    folder: Path,
    model: ModelInfo | PathName | None,
    revision: str | None,
    results: Evaluation | Sweep | None,
    overwrite: bool,
) -> Generator[Progress, None, str | None]:
    """It returns the verdict that the card quotes: that of the `results`, or a repair's own."""
    yield Progress("Finding the model")
    checkpoint = _source(edit, model, revision)
    earlier = _replaceable_files(folder, checkpoint, overwrite)
    skeleton = load_skeleton(checkpoint)
    if scheme := quantisation(skeleton.config):
        raise FairLensError(
            f"{checkpoint.name} is quantised ({scheme}), so an edit cannot be written into its "
            "weights. Export from the unquantised model."
        )
    anatomy = Anatomy(skeleton, checkpoint.name)
    base = ModelInfo(checkpoint.name, checkpoint.revision(), "", "", *anatomy.size(need_glu=True))
    edit.require_applicable(base)
    for part in filter(None, (checkpoint.lora(), *edit.parts)):
        part.require_shape(anatomy.shape)
    tokenizer_folder, template = _tokenizer_for(checkpoint, edit, skeleton)
    retemplated = template != checkpoint.chat_template()
    judged = _results_for(edit, base, results) if results else _own_results(edit, base)

    yield Progress("Fetching the weights")
    checkpoint.fetch_weights(ignore_progress)
    for source in {checkpoint, checkpoint.whole}:
        source.fetch_extras()
    folding = Folding(checkpoint.whole, skeleton, [as_edit(checkpoint.lora()), edit])
    with writing_folder(folder, replacing=earlier) as staged:
        yield from folding.steps(staged)
        files = edit_files(named_for(edit, base.name), EDIT_FILE, _PARTS)
        neurons = json.loads(files.pop(EDIT_FILE))
        settings = _settings(checkpoint.whole.folder, tokenizer_folder, template)
        for name, data in (settings | files).items():
            (staged / name).parent.mkdir(exist_ok=True)
            (staged / name).write_bytes(data)
        card = model_card(checkpoint, base.revision, edit, judged, folding.dtypes, retemplated)
        (staged / "README.md").write_text(card, encoding="utf-8")
        written = {"exported": sorted(file.as_posix() for file in files_in(staged))}
        (staged / EDIT_FILE).write_bytes(json_bytes(neurons | written))
    return judged.verdict.sentence if judged and judged.verdict else None


def _tokenizer_for(
    checkpoint: Checkpoint, edit: Edit, skeleton: PreTrainedModel
) -> tuple[Path, str | None]:
    """The folder of the export's tokenizer, and its chat template: a LoRA's own, if it has any."""
    tuned = checkpoint
    for folder in filter(None, (part.tokenizer_folder for part in edit.parts)):
        if not has_tokenizer_files(folder):
            raise FairLensError(
                f"The LoRA's tokenizer or chat template is no longer in {folder}. Put it back, or "
                "load the LoRA again."
            )
        tuned = Checkpoint(str(folder), folder, None, tuned)
    # Trainers often add a padding token, which the base has no embedding for.
    fits = len(tokenizer_of(tuned)) <= skeleton.config.get_text_config().vocab_size
    return (tuned if fits else checkpoint).with_tokenizer.folder, tuned.chat_template()


def _settings(model: Path, tokenizer: Path, template: str | None) -> dict[str, bytes]:
    """The files beside the weights, from those two folders."""
    files = {
        file.relative_to(folder).as_posix(): file.read_bytes()
        for folder, patterns in ((model, _OF_THE_MODEL), (tokenizer, TOKENIZER_FILES))
        for file in filter(Path.is_file, chain(*map(folder.glob, patterns)))
    }
    # transformers reads this file before any other place that may hold a template.
    if template and template != read_chat_template(tokenizer):
        files[TEMPLATE] = template.encode()
    return files


def _source(edit: Edit, model: ModelInfo | PathName | None, revision: str | None) -> Checkpoint:
    """On the hub, the revision is the one that the edit was made for, unless another is given."""
    name = model.name if isinstance(model, ModelInfo) else model or edit.origin.model
    if name is None:
        raise FairLensError("The edit does not name its model. Name one with model=...")
    if revision is None and not Path(name).expanduser().is_dir():
        own = edit.origin.revision if name == edit.origin.model else None
        revision = model.revision if isinstance(model, ModelInfo) else own
    return find_checkpoint(str(name), revision)


def _replaceable_files(folder: Path, source: Checkpoint, overwrite: bool) -> list[Path]:
    """Those that an earlier export wrote, which its edit file lists."""
    if any(folder.resolve().is_relative_to(s.folder.resolve()) for s in (source, source.whole)):
        raise FairLensError(f"{folder} is, or is inside, the model's own folder. Name another.")
    if not holds_earlier(folder, EDIT_FILE, "export"):
        return []
    if not overwrite:
        raise occupied(folder, "an earlier export")
    with unreplaceable(folder):
        listed = read_json(folder / EDIT_FILE, TypeAdapter(_Listing), EDIT_FORMAT, kind="edit file")
    paths = map(Path, (*listed.exported, EDIT_FILE))
    # These names are deleted, so they must stay inside the folder.
    return [folder / (p if str(p.parent) in (MORE_TEMPLATES, _PARTS) else p.name) for p in paths]


def _own_results(edit: Edit, base: ModelInfo) -> Evaluation | JudgedDecisions | None:
    """Those that came with the edit's LoRA, if they are of this very edit on these weights."""
    own = recorded_results(edit.lora) if edit.lora else None
    if isinstance(own, JudgedDecisions):
        made_from = own.decisions.edit_digest, own.decisions.model.revision
        return own if made_from == (digest(edit.digest), base.revision) else None
    with suppress(FairLensError):
        return _results_for(edit, base, own) if own else None
    return None


def _results_for(edit: Edit, base: ModelInfo, results: Evaluation | Sweep) -> Evaluation:
    """A card must never quote the verdict on another edit, or on other weights."""
    evaluations = results.evaluations.values() if isinstance(results, Sweep) else [results]
    found = next((each for each in evaluations if each.edit.digest == edit.digest), None)
    if found and found.model.revision == base.revision:
        return found
    other = (
        f"revision {found.model.revision:.12} of {found.model.name}" if found else "another edit"
    )
    raise FairLensError(
        f"The results are those of {other}. Evaluate this edit on this model",
        Hint("results", ", and give that as {}"),
        ".",
    )
