"""What every stored format shares: a version, validation and digests."""

import hashlib
import json
import re

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from fairlens.errors import FairLensError


def require_format(found: object, newest: int, *, name: str, kind: str) -> None:
    """Refuse a file that is not of this kind, or that a later FairLens wrote."""
    number = re.fullmatch(r"([1-9][0-9]{0,8})(\.0*)?", str(found))
    if number is None:
        raise FairLensError(
            f"{name} is not a FairLens {kind}: it has no format number. Check that you named "
            "the right file."
        )
    if int(number[1]) > newest:
        raise FairLensError(
            f"{name} has {kind} format {found}, and this FairLens reads up to format {newest}. "
            "Upgrade FairLens."
        )


def damaged(name: str, kind: str, cause: ValidationError | str) -> FairLensError:
    """The error for a file of the right kind whose content is wrong."""
    if isinstance(cause, ValidationError):
        first = cause.errors()[0]
        place = ".".join(str(part) for part in first["loc"])
        cause = f"{place}: {first['msg']}" if place else first["msg"]
    return FairLensError(f"{name} is not a valid {kind} ({cause}). Correct it or make it again.")


def digest(*values: object) -> str:
    """A SHA-256 of plain values and dataclasses that is the same on every machine."""
    canonical = json.dumps(to_jsonable_python(values), sort_keys=True)
    return hashlib.sha256(canonical.encode()).hexdigest()
