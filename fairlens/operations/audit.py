"""Asking for an audit, and for an exported checkpoint."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from fairlens.auditing.findings import Audit
from fairlens.auditing.scope import Scope
from fairlens.edits.edit import Edit
from fairlens.errors import FairLensError
from fairlens.evaluation.results import Evaluation
from fairlens.jobs.limits import Limits, require_at_most, require_short_probes
from fairlens.operations.score import ScoreRequest, Uncached
from fairlens.progress import Progress

if TYPE_CHECKING:
    from fairlens.engine.model import Model

NO_AUDITS = (
    "This server makes no audits or checkpoints, which hold its model for minutes. Run FairLens "
    "yourself for those."
)


@dataclass(frozen=True)
class AuditRequest(Uncached):
    """Each stage caches its own work, so that an audit that is stopped resumes."""

    scope: Scope

    def admit(self, model: Model, limits: Limits) -> None:
        _require_allowed(limits)
        ScoreRequest(self.scope.pairs).admit(model, limits)
        require_short_probes(self.scope.probes, model.tokenizer, limits)
        require_at_most(self.scope.settings.limit or 0, limits.items, "items")
        # A download must not hold up the model's thread.
        _ = self.scope.benchmarks

    def steps(self, model: Model) -> Iterator[Progress | Audit]:
        from fairlens.auditing.stages import audit_steps

        yield (yield from audit_steps(model, self.scope, cache=True))


@dataclass(frozen=True)
class ExportRequest(Uncached):
    edit: Edit
    folder: Path
    results: Evaluation | None

    def admit(self, model: Model, limits: Limits) -> None:
        _require_allowed(limits)

    def steps(self, model: Model) -> Iterator[Progress | Path]:
        from fairlens.exporting.checkpoint import export_steps

        yield from export_steps(self.edit, self.folder, model=model, results=self.results)
        yield self.folder


def _require_allowed(limits: Limits) -> None:
    if limits.public:
        raise FairLensError(NO_AUDITS)
