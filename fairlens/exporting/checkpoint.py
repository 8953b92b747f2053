"""Writing a standard checkpoint with an edit folded into its weights.

No model is run. The edit is checked against a skeleton, the architecture with no weights.
"""

import json
from collections.abc import Generator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from pydantic import BaseModel, TypeAdapter
from transformers import PreTrainedModel

from fairlens.edits.edit import Edit, as_edit, bound_to_model, edit_files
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
from fairlens.storage import tokenizer_files
from fairlens.storage.files import PathName
from fairlens.storage.folders import holds_earlier_result, unreplaceable, writing_folder
from fairlens.storage.formats import digest, json_bytes, read_json
from fairlens.storage.staging import files_in

# Only these are copied, since users keep their own files beside a model.
_MODEL_FILES = ("config.json", "generation_config.json", "*processor_config.json", *LEGAL)
# A LoRA's files go in a subfolder. Beside the weights, they would be applied a second time.
_PARTS_FOLDER = "fairlens_parts"


class _ExportedFiles(BaseModel):
    exported: list[str]


def export_steps(
    edit: Edit,
    folder: Path,
    model: ModelInfo | PathName | None,
    revision: str | None,
    results: Evaluation | Sweep | None,
    overwrite: bool,
) -> Generator[Progress, None, str | None]:
    """Write the checkpoint to `folder`, and return the verdict that its card quotes, if any.

    That is the verdict of the `results`, or else one that was recorded with the edit's LoRA. All is
    checked before the weights are fetched, and a failure leaves the folder as it was.
    """
    yield Progress("Finding the model")
    checkpoint = _source_checkpoint(edit, model, revision)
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
    judged = _results_for(edit, base, results) if results else _recorded_results(edit, base)

    yield Progress("Fetching the weights")
    checkpoint.fetch_weights(ignore_progress)
    for source in {checkpoint, checkpoint.whole}:
        source.fetch_extras()
    folding = Folding(checkpoint.whole, skeleton, [as_edit(checkpoint.lora()), edit])
    with writing_folder(folder, replacing=earlier) as staged:
        yield from folding.steps(staged)
        files = edit_files(bound_to_model(edit, base.name), EDIT_FILE, _PARTS_FOLDER)
        neurons = json.loads(files.pop(EDIT_FILE))
        settings = _config_files(checkpoint.whole.folder, tokenizer_folder, template)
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
        if not tokenizer_files.has_tokenizer_files(folder):
            raise FairLensError(
                f"The LoRA's tokenizer or chat template is no longer in {folder}. Put it back, or "
                "load the LoRA again."
            )
        tuned = Checkpoint(str(folder), folder, None, tuned)
    # Trainers often add a padding token, which the base has no embedding for.
    fits = len(tokenizer_of(tuned)) <= skeleton.config.get_text_config().vocab_size
    return (tuned if fits else checkpoint).with_tokenizer.folder, tuned.chat_template()


def _config_files(model: Path, tokenizer: Path, template: str | None) -> dict[str, bytes]:
    """The configuration, licence and tokenizer files to copy, by their paths in the export."""
    sources = (model, _MODEL_FILES), (tokenizer, tokenizer_files.TOKENIZER_FILES)
    files = {
        file.relative_to(folder).as_posix(): file.read_bytes()
        for folder, patterns in sources
        for file in filter(Path.is_file, chain(*map(folder.glob, patterns)))
    }
    # transformers reads this file before any other place that may hold a template.
    if template and template != tokenizer_files.read_chat_template(tokenizer):
        files[tokenizer_files.TEMPLATE] = template.encode()
    return files


def _source_checkpoint(
    edit: Edit, model: ModelInfo | PathName | None, revision: str | None
) -> Checkpoint:
    """Find the model to export. A hub revision defaults to the one that the edit was made for."""
    name = model.name if isinstance(model, ModelInfo) else model or edit.origin.model
    if name is None:
        raise FairLensError(
            "The edit does not name its model.", Hint("model", " Name one with {}.")
        )
    if revision is None and not Path(name).expanduser().is_dir():
        own = edit.origin.revision if name == edit.origin.model else None
        revision = model.revision if isinstance(model, ModelInfo) else own
    return find_checkpoint(str(name), revision)


def _replaceable_files(folder: Path, source: Checkpoint, overwrite: bool) -> list[Path]:
    """The files of an earlier export in `folder`, as its edit file lists them."""
    if any(folder.resolve().is_relative_to(s.folder.resolve()) for s in (source, source.whole)):
        raise FairLensError(f"{folder} is, or is inside, the model's own folder. Name another.")
    if not holds_earlier_result(folder, EDIT_FILE, "export"):
        return []
    if not overwrite:
        raise occupied(folder, "an earlier export")
    with unreplaceable(folder):
        listed = read_json(
            folder / EDIT_FILE, TypeAdapter(_ExportedFiles), EDIT_FORMAT, kind="edit file"
        )
    paths = map(Path, (*listed.exported, EDIT_FILE))
    subfolders = tokenizer_files.MORE_TEMPLATES, _PARTS_FOLDER
    # These names are deleted, so they must stay inside the folder.
    return [folder / (p if str(p.parent) in subfolders else p.name) for p in paths]


def _recorded_results(edit: Edit, base: ModelInfo) -> Evaluation | JudgedDecisions | None:
    """The results that came with the edit's LoRA, if they are of this edit on these weights."""
    own = recorded_results(edit.lora) if edit.lora else None
    if isinstance(own, JudgedDecisions):
        parse_records = own.decisions.edit_digest, own.decisions.model.revision
        return own if parse_records == (digest(edit.digest), base.revision) else None
    with suppress(FairLensError):
        return _results_for(edit, base, own) if own else None
    return None


def _results_for(edit: Edit, base: ModelInfo, results: Evaluation | Sweep) -> Evaluation:
    """Find this edit's evaluation. A card must never quote one of another edit or other weights."""
    evaluations = results.evaluations.values() if isinstance(results, Sweep) else [results]
    found = next((each for each in evaluations if each.edit.digest == edit.digest), None)
    if found and found.model.revision == base.revision:
        return found
    other = found and f"revision {found.model.revision:.12} of {found.model.name}"
    cause = f"The results are those of {other or 'another edit'}. Evaluate this edit on this model"
    raise FairLensError(cause, Hint("results", ", and give that as {}"), ".")
