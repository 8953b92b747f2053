"""The one exception that FairLens raises on purpose."""


class FairLensError(Exception):
    """Something the user can put right. The message names the cause and the remedy."""


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote inside a message."""
    lines = str(error).strip().splitlines()
    return (lines[0] if lines else type(error).__name__)[:300].rstrip(".")
