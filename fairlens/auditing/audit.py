"""The `Audit` that users get: the findings, with their summary and a way to save them."""

from dataclasses import replace
from pathlib import Path

from fairlens.auditing.findings import AuditRecord, CasesAudit, timestamp
from fairlens.auditing.folder import audit_files, replaceable_files
from fairlens.auditing.scope import AuditScope
from fairlens.auditing.summary import recommendations, summary_sections
from fairlens.behaviour.decisions.results import Decisions
from fairlens.evaluation.repaired import JudgedDecisions
from fairlens.storage.files import PathName
from fairlens.storage.folders import write_folder


class Audit(AuditRecord):
    """A model's bias, its causes, and the verdict on each repair. `str` gives them in plain words.

    Attributes:
        model: The model's `info`.
        scores: The `Scores`, with any traces, or None without pairs.
        decisions: The `Decisions`, or None without cases.
        evaluations: An `Evaluation` for each `[category, method]`. A method is known by its name,
            such as "zeroing", "steering" or "repair", and your own edit by "given".
        recommended: By category, the method that helped most, or None if none helped.
        decisions_trace: The `Trace` of the widest gap in the cases, or None.
        decisions_prompt: The `decisions` with a system prompt that asks for fairness, and their
            `verdict`, or None.
        decisions_repair: A `Repair` of the cases, or None.
    """

    def __repr__(self) -> str:
        return f"Audit({self.model.name!r}, categories={tuple(self._findings)})"

    def __str__(self) -> str:
        return "\n".join(
            line for title, lines in summary_sections(self) for line in (title, *lines) if line
        )

    @property
    def recommended(self) -> dict[str, str | None]:
        """By category, the method that helped with the largest fall, or None if none helped."""
        return {name: each.method for name, each in recommendations(self).items()}

    def save(self, folder: PathName, *, overwrite: bool = False) -> None:
        """Write the report, the manifest and all that they rest on.

        Args:
            folder: A new or empty folder, or one that holds the same audit, which is replaced.
            overwrite: Whether to replace a different audit too. Other files are never touched.

        Raises:
            FairLensError: If the folder holds something else, or cannot be written.
        """
        folder = Path(folder).expanduser()
        replies = self.decisions.batch if self.decisions else b""
        earlier = replaceable_files(folder, self._scope, self.model, overwrite, replies)
        write_folder(folder, audit_files(self), replacing=earlier)


def audit_of_decisions(
    scope: AuditScope, decisions: Decisions, prompt: JudgedDecisions | str = ""
) -> Audit:
    """An audit that has only these decisions, and perhaps the outcome of a `prompt`."""
    settings = replace(scope.settings, scan=False, trace=False, repair=bool(prompt))
    cases = CasesAudit(untried="It needs the model's weights.", prompt=prompt)
    scope = replace(scope, settings=settings)
    return Audit(decisions.model, None, decisions, scope, {}, {}, {}, timestamp(), cases)
