"""Rendering the page's templates. Users' text reaches the page no other way, and is escaped."""

from fairlens.dashboard.components.wording import (
    edit_name,
    effect_sentence,
    plain,
    set_title,
    source_phrase,
    verdict_reason,
)
from fairlens.dashboard.workspace.boxes import boxes_of
from fairlens.evaluation.display import thresholds_of
from fairlens.evaluation.effect import effect_of
from fairlens.figures.markup import category_name, templates

# Every value that a template prints goes through `plain`. A `Message` must be printed by itself,
# since `join` and `~` would turn it into text in the library's wording first.
_templates = templates("dashboard", finalize=plain)
_templates.filters |= {
    "category": category_name,
    "set": set_title,
    "phrase": source_phrase,
    "name": edit_name,
    "summed_up": effect_sentence,
    "effect": effect_of,
    "limits": thresholds_of,
    "reason": verdict_reason,
}
_templates.globals["boxes_of"] = boxes_of
_templates.globals["ui"] = _templates.get_template("components/controls.html").module


def render(template: str, /, **values: object) -> str:
    """Render a template of `assets/dashboard/`, which is named without its ".html"."""
    return _templates.get_template(f"{template}.html").render(values)
