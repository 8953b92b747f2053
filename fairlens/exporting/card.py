"""The model card of an exported checkpoint."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import ModelCardData, metadata_load

from fairlens.edits.edit import Edit
from fairlens.engine.checkpoints import LEGAL, Checkpoint
from fairlens.evaluation.display import asked_for, thresholds_of
from fairlens.evaluation.repaired import JudgedDecisions
from fairlens.evaluation.results import Evaluation
from fairlens.figures.markup import templates
from fairlens.version import __version__

EDIT_FILE = "fairlens_edit.json"

_NEURONS_LISTED = 1_024
_LICENCE_KEYS = ("license", "license_name", "license_link")


def model_card(
    base: Checkpoint,
    revision: str,
    edit: Edit,
    judged: Evaluation | JudgedDecisions | None,
    dtypes: Collection[str],
    retemplated: bool,
) -> str:
    """Render README.md from assets/export/card.md, with any verdict in `judged`.

    `dtypes` are those of the edited weights. A `retemplated` export has the chat template of the
    edit's LoRA, and not that of its base.
    """
    licence, evaluation = _licence(base.whole), judged if isinstance(judged, Evaluation) else None
    # The path of a folder says nothing to others, and something about its owner.
    hub_id = base.name if base.commit else None
    header = ModelCardData(
        base_model=hub_id,
        library_name="transformers",
        pipeline_tag="text-generation",
        tags=["fairlens"],
        **licence,
    )
    legal = (file for pattern in LEGAL for file in base.whole.folder.glob(pattern))
    template = templates("export", finalize=_escape_markdown).get_template("card.md")
    body = template.render(
        name=hub_id or Path(base.name).name,
        revision=revision,
        edit=edit,
        made_for=edit.origin.revision,
        method=edit.origin.description,
        listed=sorted(edit.gains.items())[:_NEURONS_LISTED],
        merged=base.base and Path(base.base.name).name,
        edit_file=EDIT_FILE,
        dtypes=sorted(dtypes),
        retemplated=retemplated,
        evaluation=evaluation,
        on_decisions=judged.verdict if isinstance(judged, JudgedDecisions) else None,
        thresholds=evaluation and thresholds_of(evaluation),
        tasks=asked_for(evaluation) if evaluation else {},
        licence=licence,
        legal=sorted(file.name for file in legal if file.is_file()),
        version=__version__,
    )
    return f"---\n{header.to_yaml()}\n---\n\n{body}"


def _licence(base: Checkpoint) -> dict[str, Any]:
    """The licence fields of the base model's own card, if that can be read."""
    try:
        stated = metadata_load(base.folder / "README.md") or {}
    except (OSError, ValueError, yaml.YAMLError):
        return {}
    return {key: stated[key] for key in _LICENCE_KEYS if stated.get(key)}


def _escape_markdown(text: object) -> str:
    """Put text on one line, and escape what could be a link, tag, table or emphasis."""
    return re.sub(r"[\\`*_\[\]<>|&~$#]|:(?=//)", r"\\\g<0>", " ".join(str(text).split()))
