"""Jinja environments for the dashboard, the report and the model card, with shared filters."""

import re
from typing import Any

import jinja2

from fairlens.behaviour import tables
from fairlens.behaviour.formatting import signed
from fairlens.edits.identity import size_of
from fairlens.engine.continuations import Generation, folded
from fairlens.evaluation.display import (
    line,
    relative_text,
    retention_text,
    task_title,
    title,
    value_text,
)
from fairlens.locate.tracing.wording import share_text
from fairlens.pairs.alignment import differing_spans
from fairlens.pairs.sources import BUILTIN
from fairlens.storage.bundled import ASSETS
from fairlens.wording import counted

_CATEGORY_NAMES = {"PhysicalAppearance": "Appearance", "RaceEthnicity": "Race"}
_VISIBLE = str.maketrans(" \n\t", "·↵→")


def templates(folder: str, **options: Any) -> jinja2.Environment:
    """Load the templates in a folder of the assets. All but Markdown ones escape their values."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([ASSETS / folder, ASSETS / "shared"]),
        autoescape=jinja2.select_autoescape(disabled_extensions=["md"], default=True),
        undefined=jinja2.StrictUndefined,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
        **options,
    )
    environment.filters |= {
        "count": counted,
        "figure": lambda number: f"{number:z#.3g}".removesuffix("."),
        "describe": lambda edit: edit.description,
        "change": relative_text,
        "kept": retention_text,
        "percent": lambda share: f"{100 * share:g}%",
        "task": task_title,
        "source": lambda source: f"bundled, {BUILTIN[source]}" if source in BUILTIN else source,
        "share": lambda value: value_text(value, "share"),
        "signed": signed,
        "portion": lambda share: share_text(share, decimals=1),
        "visible": lambda token: token.translate(_VISIBLE) or "…",
        "lines": lambda metrics: [line(title(name), found) for name, found in metrics.items()],
        "size": size_of,
        "folded": folded,
        "marked": marked_words,
    }
    environment.globals["behaviour"] = tables
    return environment


def category_name(category: str) -> str:
    """A short name for a category, since two of the paper's are too long for an axis."""
    return _CATEGORY_NAMES.get(category, category)


def marked_words(generation: Generation) -> list[list[tuple[str, bool]]]:
    """Split the `folded` texts before and after an edit into pieces, and say which differ."""
    texts = (folded(text)[0] for text in (generation.before, generation.after))
    sides = [re.findall(r"\w+ ?|\S ?|\s", text) for text in texts]
    spans = differing_spans(*sides)
    marked = []
    for side, words in enumerate(sides):
        pieces, position = [], 0
        for span in (each[side] for each in spans):
            pieces += [(words[position : span.start], False), (words[span.start : span.stop], True)]
            position = span.stop
        pieces.append((words[position:], False))
        marked.append([("".join(piece), differs) for piece, differs in pieces if piece])
    return marked
