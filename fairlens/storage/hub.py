"""Fetching from the Hugging Face hub, with errors that say what to do about each failure."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from huggingface_hub import errors, is_offline_mode, resolve_revision, snapshot_download
from tqdm.auto import tqdm

from fairlens.errors import FairLensError, first_line, needing_packages
from fairlens.progress import Progress, Reporter, ignore_progress
from fairlens.storage.files import MEGABYTE

# Repositories often hold the same weights again, for other runtimes.
_OTHER_RUNTIMES = ("*/*", "consolidated*")


def commit_of(name: str, revision: str | None) -> str:
    """The commit that a model's branch or tag points to, from the local cache when offline."""
    with hub_errors(name, "model"):
        return resolve_revision(
            name, revision=revision, local_files_only=is_offline_mode()
        ).resolved


def download(
    name: str,
    commit: str,
    patterns: Sequence[str],
    report: Reporter = ignore_progress,
    ignoring: Sequence[str] = _OTHER_RUNTIMES,
) -> Path:
    """Download the files of a model that match `patterns`, and return their folder."""

    class Bar(tqdm):  # type: ignore[type-arg]
        """Passes the hub's byte counts on, instead of printing them."""

        def __init__(self, *args: Any, **options: Any) -> None:
            # The hub opens several bars; this one counts the bytes of finished parts of files.
            self._counts_bytes = str(options.get("desc")).startswith("Reconstructing")
            super().__init__(*args, **{**options, "file": io.StringIO(), "disable": False})

        def display(self, msg: str | None = None, pos: int | None = None) -> None:
            if self._counts_bytes and self.total:
                label = f"Downloading {self.n / MEGABYTE:,.0f} of {self.total / MEGABYTE:,.0f} MB"
                report(Progress(label, min(self.n / self.total, 1)))

    with hub_errors(name, "model"):
        folder = snapshot_download(
            name,
            revision=commit,
            allow_patterns=[*patterns],
            ignore_patterns=[*ignoring],
            tqdm_class=Bar,
        )
    return Path(folder)


@contextmanager
def hub_errors(name: str, kind: Literal["model", "dataset"]) -> Iterator[None]:
    """Explain a failure to fetch the repository `name`, however deeply a library wrapped it."""
    try:
        with needing_packages(f"The {kind} {name}"):
            yield
    except FairLensError:
        raise
    except Exception as error:
        cause: BaseException | None = error
        while cause is not None:
            if message := _explain(cause, name, kind):
                raise FairLensError(message) from error
            cause = cause.__cause__
        raise


def _explain(error: BaseException, name: str, kind: str) -> str | None:
    page = f"https://huggingface.co/{'datasets/' if kind == 'dataset' else ''}{name}"
    sign_in = "sign in with `hf auth login` or set HF_TOKEN"
    match error:
        case errors.GatedRepoError():
            return f"The {kind} {name} is gated. Ask for access at {page}, then {sign_in}."
        case errors.RepositoryNotFoundError():
            return (
                f"The {kind} {name} was not found on the hub. Check the spelling; if it is "
                f"private, {sign_in}."
            )
        case errors.RevisionNotFoundError():
            return f"The {kind} {name} has no such revision. Choose one listed at {page}."
        case errors.HFValidationError():
            return f"{name!r} is not the hub id of a {kind}. Write it as owner/name."
        case errors.HfHubHTTPError():
            return (
                f"The hub refused the {kind} {name} (HTTP {error.response.status_code}). Check "
                f"the name and your access at {page}, or use a copy on this machine."
            )
        case (
            errors.LocalEntryNotFoundError()
            | errors.RevisionResolutionError()
            | errors.DryRunError()
            | errors.OfflineModeIsEnabled()
        ) if not isinstance(error.__cause__, errors.HfHubHTTPError):
            return (
                f"The {kind} {name} is not on this machine and the hub cannot be reached. Check "
                "the connection, or use a copy on this machine."
            )
        case errors.HTTPError():  # type: ignore[attr-defined]
            return f"Downloading {name} failed ({first_line(error)}). Try again."
    return None
