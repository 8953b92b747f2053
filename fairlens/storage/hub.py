"""Fetching from the Hugging Face hub, with its failures put as things to do."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from huggingface_hub import errors

from fairlens.errors import FairLensError, first_line, needing_packages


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
