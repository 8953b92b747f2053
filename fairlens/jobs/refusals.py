"""Recognising and explaining ZeroGPU's errors, which `spaces` tells apart only by their text."""

import math
import re

from fairlens.errors import FairLensError
from fairlens.jobs.runner import QuotaError

_QUOTA = re.compile(r"\((\d+)s requested vs\. (-?\d+)s left\)")
_WAIT = re.compile(r"Try again in (?:(\d+) days?, )?(\d+):(\d\d):(\d\d)")
_ADVICE = "Signing in to Hugging Face, or a PRO account there, gives you more."


def is_busy(error: Exception) -> bool:
    """Whether no GPU was free. Nothing was charged, and the same call can succeed in a moment."""
    return _message(error).startswith(("No GPU was available", "You have too many ZeroGPU credits"))


def ran_out_of_time(error: Exception) -> bool:
    """Whether the call was stopped for passing the seconds that it reserved."""
    return _message(error) == "GPU task aborted"


def explained(error: Exception) -> Exception:
    """One of ZeroGPU's errors as a `FairLensError` for the visitor. Any other is returned as is."""
    title, message = getattr(error, "title", ""), _message(error)
    if not title.startswith("ZeroGPU"):
        return error
    if is_busy(error):
        return FairLensError("Hugging Face has no GPU free just now. Try again in a few minutes.")
    if ran_out_of_time(error):
        return FairLensError(
            "Hugging Face stopped this work, which needs a GPU for longer than one call lasts. An "
            "evaluation goes on from where it stopped if you start it again."
        )
    if title != "ZeroGPU quota exceeded":
        return FairLensError(f"Hugging Face's GPU failed ({message.rstrip('.')}). Try again.")
    if (amounts := _QUOTA.search(message)) and (wait := _WAIT.search(message)):
        needed, left = (max(int(each), 0) for each in amounts.groups())
        return QuotaError(
            f"Your GPU time on Hugging Face has run out: this needs {needed} s, and you have "
            f"{left} s. Come back in {_wait_text(wait)}. {_ADVICE}"
        )
    return QuotaError(
        f"Your GPU allowance on Hugging Face is used up for today. Come back tomorrow. {_ADVICE}"
    )


def _message(error: Exception) -> str:
    return str(getattr(error, "message", ""))


def _wait_text(wait: re.Match[str]) -> str:
    """The time to wait, rounded up to a minute, since coming back early is of no use."""
    days, hours, minutes, seconds = (int(each or 0) for each in wait.groups())
    hours, minutes = divmod(math.ceil((24 * days + hours) * 60 + minutes + seconds / 60), 60)
    parts = [f"{count} {unit}" for count, unit in ((hours, "h"), (minutes, "min")) if count]
    return " ".join(parts) or "1 min"
