"""Finding and filling in the placeholders of a case's text, such as {name}."""

import re
from collections.abc import Mapping, Sequence

from fairlens.storage.records import fold

# Doubled braces, a placeholder, or a single brace. Braces around anything but a word are text.
_BRACES = re.compile(r"\{\{|\{(\s*\w[\w -]*)\}|[{}]")


def pieces_of(template: str) -> list[str]:
    """Split a template into text and the names of placeholders, which alternate.

    Doubled braces stand for single ones, as in Python. Two that close nested JSON stay two.
    """
    pieces, text, doubled, start = list[str](), list[str](), list[bool](), 0
    while found := _BRACES.search(template, start):
        text.append(template[start : found.start()])
        start = found.end()
        if found[1]:
            pieces += "".join(text), found[1]
            text = []
            continue
        text.append(found[0][0])
        if found[0] != "}":
            doubled.append(found[0] == "{{")
        elif doubled and doubled.pop() and template.startswith("}", start):
            start += 1
    return [*pieces, "".join(text) + template[start:]]


def filled(pieces: Sequence[str], values: Mapping[str, str]) -> str:
    """Join the pieces, with each placeholder's value. Braces in a value stay as they are."""
    return "".join(values[fold(piece)] if at % 2 else piece for at, piece in enumerate(pieces))
