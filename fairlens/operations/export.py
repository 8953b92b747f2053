"""Writing a checkpoint with an edit in its weights."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from fairlens.edits.edit import Edit, as_edit
from fairlens.edits.identity import ModelInfo
from fairlens.edits.part import Part
from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.evaluation.results import Evaluation, Sweep
from fairlens.operations.audit import NO_AUDITS
from fairlens.operations.demands import Demand, Restricted
from fairlens.operations.operation import Operation
from fairlens.progress import Progress, Reporter, finish, ignore_progress
from fairlens.storage.files import PathName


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

    `model` is the one that the edit names, unless given. The model card quotes `results`, or
    else the verdict that a repair's LoRA came with. `overwrite` replaces an earlier export,
    and nothing else.
    """
    if not isinstance(edit, Edit | Part):
        raise FairLensError("Export takes the edit first, then the folder: export(edit, folder).")
    source = model.info if isinstance(model, Model) else model
    path = Path(folder).expanduser()
    finish(
        ExportRequest(as_edit(edit), path, results, source, revision, overwrite).steps(), progress
    )


@dataclass(frozen=True)
class Exported:
    """The checkpoint's folder, and the verdict that its model card quotes."""

    folder: Path
    verdict: str | None


@dataclass(frozen=True)
class ExportRequest(Operation[Exported]):
    """It runs no model. The weights are those of `source`, the model in use, or else the edit's."""

    edit: Edit
    folder: Path
    results: Evaluation | Sweep | None = field(default=None, hash=False)
    source: ModelInfo | PathName | None = None
    revision: str | None = None
    overwrite: bool = False

    def __post_init__(self) -> None:
        for part in self.edit.parts:
            part.folds()
        if not self.edit:
            raise FairLensError(
                "The edit changes no neuron, so there is nothing to export. Add some."
            )

    def cost(self, model: Model) -> Iterator[Demand]:
        yield Restricted(NO_AUDITS)

    def steps(self, model: Model | None = None) -> Generator[Progress, None, Exported]:
        from fairlens.exporting.checkpoint import export_steps

        source = self.source or (model.info if model else None)
        verdict = yield from export_steps(
            self.edit, self.folder, source, self.revision, self.results, self.overwrite
        )
        return Exported(self.folder, verdict)
