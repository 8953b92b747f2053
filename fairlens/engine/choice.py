"""Which model to load, and how. Nothing is imported for it until it is loaded."""

from dataclasses import asdict, dataclass

from fairlens.edits.identity import DEFAULT_MODEL
from fairlens.engine.model import Model
from fairlens.progress import Progress, Reporter, ignore_progress


@dataclass(frozen=True)
class ModelChoice:
    name: str = DEFAULT_MODEL
    revision: str | None = None
    device: str | None = None
    dtype: str | None = None

    def load(self, progress: Reporter = ignore_progress, *, need_glu: bool = True) -> Model:
        progress(Progress("Starting PyTorch"))
        from fairlens.engine.loading import load_model

        return load_model(**asdict(self), need_glu=need_glu, progress=progress)
