"""Reading what people type and upload. A value is taken as it is or refused, never adjusted."""

import base64
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from fairlens.dashboard.workspace.blobs import as_file
from fairlens.dashboard.workspace.boxes import boxes_of
from fairlens.dashboard.workspace.values import Frozen
from fairlens.errors import FairLensError
from fairlens.options import OptionGroup
from fairlens.storage.files import MEGABYTE

Value = TypeVar("Value")

# For an option that has no limit of its own.
_LARGEST = 2**32 - 1

_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+")


class Upload(BaseModel):
    """An uploaded file, in base64. The browser leaves the content out if it is past the limit."""

    name: str
    content: str | None

    def data(self, limit: int) -> bytes:
        if self.content is None or len(data := base64.b64decode(self.content)) > limit:
            raise FairLensError(
                f"{self.name} is larger than this dashboard's limit of {limit // MEGABYTE} MB. Use "
                "a part of it, or use the command line."
            )
        return data

    def read(self, reader: Callable[[Path], Value], limit: int) -> Value:
        with as_file(self.name, self.data(limit)) as path:
            return reader(path)


def number(typed: str, label: str, least: float, most: float) -> float:
    """Parse a number, whose decimal mark may be a comma. `label` names its box in a refusal."""
    text = typed.strip().replace("−", "-")
    if _THOUSANDS.fullmatch(text):
        raise FairLensError(
            f"The comma in {text[:40]!r} can mean two things. Use a point, or none."
        )
    return _within(text.replace(",", "."), typed, f"{label} takes a number", least, most)


def whole_number(typed: str, label: str, least: int, most: int) -> int:
    """Parse a whole number, which may have commas between its thousands."""
    text, takes = typed.strip().replace("−", "-"), f"{label} takes a whole number"
    value = _within(
        text.replace(",", "") if _THOUSANDS.fullmatch(text) else text, typed, takes, least, most
    )
    if value != int(value):
        raise _refusal(typed, takes, least, most)
    return int(value)


def entered(form: Frozen, field: str, most: float = math.inf) -> Any:
    """Parse the option in one box of a form. `most` is any lower limit of this server's own."""
    box, held = boxes_of(form)[field], getattr(form, field)
    if box.declared.optional and isinstance(held, str) and not held.strip():
        return None
    option, label = box.declared.option, f"“{box.label}”"
    least = option.least if math.isfinite(option.least) else 0
    most = min(option.most, most, _LARGEST)
    if box.declared.types == (int,):
        return whole_number(held, label, int(least), int(most))
    if box.percent:
        return number(held, label, 100 * least, 100 * min(most, 1)) / 100
    return number(held, label, least, most) if box.is_number else held


def options_in(form: Frozen, group: type[OptionGroup], **others: Any) -> OptionGroup:
    """Make a group of options from the form's boxes for it, and from any `others`."""
    own = {b.option: name for name, b in boxes_of(form).items() if b.group is group}
    return group(**{o: entered(form, name) for o, name in own.items() if o not in others}, **others)


def folder_named(typed: str, remedy: str) -> Path:
    """Parse a folder's path. `remedy` ends the refusal of one that is empty or impossible."""
    if not (name := typed.strip()) or "\0" in name:
        raise FairLensError(f"No folder is named. {remedy}")
    try:
        return Path(name).expanduser().absolute()
    except RuntimeError as error:
        raise FairLensError(
            f"{name[:80]} names the home folder of nobody here. {remedy}"
        ) from error


def _within(text: str, typed: str, takes: str, least: float, most: float) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not least <= value <= most:
        raise _refusal(typed, takes, least, most)
    return value


def _refusal(typed: str, takes: str, least: float, most: float) -> FairLensError:
    given = f", not {typed.strip()[:40]}" if typed.strip() else ""
    span = f"{least:,.10g} to {most:,.10g}".replace("-", "−")
    return FairLensError(f"{takes} from {span}{given}.")
