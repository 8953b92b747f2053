"""The one exception that FairLens raises on purpose."""

from collections.abc import Iterator
from contextlib import contextmanager


class FairLensError(Exception):
    """Something the user can put right. The message names the cause and the remedy."""


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote inside a message."""
    lines = str(error).strip().splitlines()
    return (lines[0] if lines else type(error).__name__)[:300].rstrip(".")


def missing_package(error: BaseException, work: str) -> FairLensError | None:
    """The error to raise instead, if `work` failed because something could not be imported."""
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, ImportError):
        cause = cause.__cause__
    if cause is None:
        return None
    if isinstance(cause, ModuleNotFoundError) and cause.name:
        return FairLensError(
            f"{work} needs the Python module {cause.name}, which is not installed. Install the "
            "package that provides it."
        )
    return FairLensError(
        f"{work} needs a missing or broken Python package ({first_line(cause)}). Install it."
    )


@contextmanager
def needing_packages(work: str) -> Iterator[None]:
    try:
        yield
    except FairLensError:
        raise
    except Exception as error:
        if explained := missing_package(error, work):
            raise explained from error
        raise


def require_seed(seed: int) -> None:
    if not (isinstance(seed, int) and 0 <= seed < 2**32):
        raise FairLensError(f"The seed is {seed!r}. Use a whole number from 0 to {2**32 - 1:,}.")
