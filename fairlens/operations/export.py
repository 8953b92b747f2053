"""Writing a checkpoint with an edit in its weights."""

from collections.abc import Generator, Iterator
from dataclasses import KW_ONLY, dataclass, field
from os import PathLike
from pathlib import Path
from typing import Annotated

from fairlens.auditing.folder import results_beside
from fairlens.edits.edit import Edit, as_edit
from fairlens.edits.identity import ModelInfo
from fairlens.edits.part import Part
from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.evaluation.results import Evaluation, Sweep, load_results
from fairlens.operations.audit import NO_AUDITS
from fairlens.operations.demands import Demand, Restricted
from fairlens.operations.library import with_options_only
from fairlens.operations.operation import Standalone
from fairlens.operations.options import ProgressOptions
from fairlens.options import Option
from fairlens.progress import Progress, Reporter
from fairlens.storage.files import PathName


@dataclass(frozen=True)
class ExportOptions(ProgressOptions):
    edit: Annotated[
        Edit | Part | PathName, Option("An edit file, or a LoRA to merge.", metavar="EDIT")
    ]
    folder: Annotated[PathName, Option("The checkpoint to write.", metavar="FOLDER", flag="out")]
    _: KW_ONLY
    model: Annotated[
        Model | PathName | None,
        Option("The model whose weights to take. By default, the edit's.", metavar="NAME"),
    ] = None
    revision: Annotated[str | None, Option("A branch, tag or commit of that model.")] = None
    results: Annotated[
        Evaluation | Sweep | PathName | None,
        Option(
            "The edit's evaluation, whose verdict the model card quotes. By default, any that "
            "came with a repair or lies beside the edit in an audit.",
            metavar="FILE",
        ),
    ] = None
    overwrite: Annotated[bool, Option("Replace an earlier export, and nothing else.")] = False

    @property
    def results_file(self) -> PathName | None:
        """The results file to quote: the one given, or any beside the edit in an audit."""
        if self.results is None and isinstance(self.edit, str | PathLike):
            return results_beside(Path(self.edit))
        return self.results if isinstance(self.results, str | PathLike) else None

    def request(self) -> "ExportRequest":
        if not (
            isinstance(self.edit, Edit | Part | str | PathLike)
            and isinstance(self.folder, str | PathLike)
        ):
            raise FairLensError(
                "Export takes the edit first, then the folder: export(edit, folder)."
            )
        edit, folder = as_edit(self.edit), Path(self.folder).expanduser()
        results = load_results(file) if (file := self.results_file) is not None else self.results
        assert not isinstance(results, str | PathLike)
        source = self.model.info if isinstance(self.model, Model) else self.model
        return ExportRequest(edit, folder, results, source, self.revision, self.overwrite)


@with_options_only(ExportOptions)
def export(options: ExportOptions) -> None:
    """Write a standard checkpoint with an edit in its weights, and a model card.

    No model is run, and the weights keep their precision.

    Returns:
        Nothing.
    """
    options.request().perform(options.progress)


@dataclass(frozen=True)
class Exported:
    """The checkpoint's folder, and the verdict that its model card quotes."""

    folder: Path
    verdict: str | None


@dataclass(frozen=True)
class ExportRequest(Standalone[Exported]):
    """Folds an edit into the weights of `source`, or else of the model that the edit names."""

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

    def own_steps(self, loading: Reporter) -> Generator[Progress, None, Exported]:
        from fairlens.exporting.checkpoint import export_steps

        verdict = yield from export_steps(
            self.edit, self.folder, self.source, self.revision, self.results, self.overwrite
        )
        return Exported(self.folder, verdict)
