"""What all of FairLens's file formats share: a format number, validation and digests."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any, TypeVar

import safetensors.numpy
from numpy.typing import NDArray
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from fairlens.errors import FairLensError
from fairlens.storage.files import MEGABYTE, PathName, decode_text, read_bytes

Content = TypeVar("Content")

MAX_JSON_BYTES = 100 * MEGABYTE
# Stored files hold digests of pairs without a `shape` field, so an empty one is left out of a
# digest. This cannot match within a text, where quotes are escaped.
_NO_SHAPE = '"shape": "", '


def read_json(path: PathName, shape: TypeAdapter[Content], newest: int, *, kind: str) -> Content:
    """Read and validate a JSON file of this `kind`, in any format up to `newest`."""
    data = read_bytes(path, limit=MAX_JSON_BYTES)
    return parse_json(data, shape, newest, name=Path(path).name, kind=kind)


def parse_json(
    data: bytes, shape: TypeAdapter[Content], newest: int, *, name: str, kind: str
) -> Content:
    """As `read_json`, for the content of a file called `name`."""
    try:
        content = json.loads(decode_text(data, name=name))
    except FairLensError as error:
        raise FairLensError(
            f"{name} is not a FairLens {kind}, which is JSON text. Check that you named the right "
            "file."
        ) from error
    except (ValueError, RecursionError) as error:
        raise damaged(name, kind, f"not JSON: {error}") from error
    found = content.get("format") if isinstance(content, dict) else None
    require_format(found, newest, name=name, kind=kind)
    try:
        return shape.validate_python(content)
    except ValidationError as error:
        raise damaged(name, kind, error) from error


def json_bytes(content: object) -> bytes:
    return json.dumps(to_jsonable_python(content), indent=2).encode() + b"\n"


def unpack_tensors(data: bytes) -> tuple[dict[str, str], dict[str, NDArray[Any]]]:
    """The metadata and tensors in safetensors bytes. The library reads metadata only from files."""
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    return header.get("__metadata__", {}), safetensors.numpy.load(data)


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
    canonical = canonical.replace(_NO_SHAPE, "")
    return hashlib.sha256(canonical.encode()).hexdigest()
