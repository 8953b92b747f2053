"""An audit as users hold it."""

from pathlib import Path

from fairlens.auditing.findings import AuditRecord
from fairlens.auditing.folder import audit_files, replaceable_files
from fairlens.auditing.summary import recommendations, summary_lines
from fairlens.storage.files import PathName
from fairlens.storage.folders import write_folder


class Audit(AuditRecord):
    """The result of `audit`. Printing it gives its findings in plain words."""

    def __repr__(self) -> str:
        return f"Audit({self.model.name!r}, categories={tuple(self._findings)})"

    def __str__(self) -> str:
        return "\n".join(summary_lines(self))

    @property
    def recommended(self) -> dict[str, str | None]:
        """By category, the method that helped with the largest fall, or None if none helped."""
        return {name: each.method for name, each in recommendations(self).items()}

    def save(self, folder: PathName, *, overwrite: bool = False) -> None:
        """Write the report, the manifest and all that they rest on.

        The same audit is replaced. Another is replaced only with `overwrite`.
        """
        folder = Path(folder).expanduser()
        earlier = replaceable_files(folder, self._scope, self.model, overwrite)
        write_folder(folder, audit_files(self), replacing=earlier)
