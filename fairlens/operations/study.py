"""Measuring MQAR on one model, as its paper does."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path

from fairlens.engine.choice import ModelChoice
from fairlens.engine.model import Model
from fairlens.evaluation.study.findings import STUDY_FORMAT, Study
from fairlens.operations.demands import Demand, Restricted
from fairlens.operations.operation import Operation
from fairlens.progress import Progress
from fairlens.repairs.mqar.files import require_room_for_adapter
from fairlens.repairs.mqar.recipe import MqarRecipe
from fairlens.storage.folders import write_folder
from fairlens.storage.formats import json_bytes


@dataclass(frozen=True)
class StudyRequest(Operation[Study]):
    """Trains and measures adapters, and writes them and its report to `folder`."""

    model: ModelChoice
    folder: Path
    recipe: MqarRecipe
    data_dir: Path | None
    limit: int

    resumes = True
    needs_glu = False

    def __post_init__(self) -> None:
        from fairlens.engine.loading import model_kind_of
        from fairlens.evaluation.study.studying import require_studiable

        require_room_for_adapter(self.folder / "adapter", overwrite=True)
        require_studiable(model_kind_of(self.model.name, self.model.revision), self.model.name)

    @property
    def files(self) -> list[Path]:
        """The report in Markdown, and the same unrounded in JSON."""
        return [self.folder / f"study-{self.limit}.{suffix}" for suffix in ("md", "json")]

    def cost(self, model: Model) -> Iterator[Demand]:
        yield Restricted("This dashboard runs no studies. Use the command line.", "command line")

    def steps(self, model: Model) -> Generator[Progress, None, Study]:
        from fairlens.evaluation.study.report import study_markdown
        from fairlens.evaluation.study.studying import ModelStudy

        yield Progress("Loading the data")
        study = ModelStudy(model, self.folder, self.recipe, self.data_dir, self.limit)
        found = yield from study.steps()
        contents = (
            study_markdown(found).encode(),
            json_bytes({"format": STUDY_FORMAT, **vars(found)}),
        )
        files = {path.name: data for path, data in zip(self.files, contents, strict=True)}
        write_folder(self.folder, files, replacing=self.files)
        return found
