"""Asking for an audit, and for an exported checkpoint."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from fairlens.engine.edits import Edit
from fairlens.errors import FairLensError
from fairlens.evaluation.results import Evaluation
from fairlens.handover.brief import Brief
from fairlens.handover.findings import Audit
from fairlens.jobs.limits import Limits, require_at_most, require_short_probes
from fairlens.jobs.requests import ScoreRequest, Uncached
from fairlens.progress import Progress

if TYPE_CHECKING:
    from fairlens.engine.model import Model

NO_HANDOVER = (
    "This server makes no audits or checkpoints, which hold its model for minutes. Run FairLens "
    "yourself for those."
)


@dataclass(frozen=True)
class AuditRequest(Uncached):
    """Each stage caches its own work, so that an audit that is stopped resumes."""

    brief: Brief

    def admit(self, model: Model, limits: Limits) -> None:
        _require_allowed(limits)
        ScoreRequest(self.brief.pairs).admit(model, limits)
        require_short_probes(self.brief.probes, model.tokenizer, limits)
        require_at_most(self.brief.settings.limit or 0, limits.items, "items")
        # A download must not hold up the model's thread.
        _ = self.brief.benchmarks

    def steps(self, model: Model) -> Iterator[Progress | Audit]:
        from fairlens.handover.auditing import audit_steps

        yield (yield from audit_steps(model, self.brief, cache=True))


@dataclass(frozen=True)
class ExportRequest(Uncached):
    edit: Edit
    folder: Path
    results: Evaluation | None

    def admit(self, model: Model, limits: Limits) -> None:
        _require_allowed(limits)

    def steps(self, model: Model) -> Iterator[Progress | Path]:
        from fairlens.handover.exporting import export_steps

        yield from export_steps(self.edit, self.folder, model=model, results=self.results)
        yield self.folder


def _require_allowed(limits: Limits) -> None:
    if limits.public:
        raise FairLensError(NO_HANDOVER)
