"""The page's templates. Users' text reaches the page no other way, and always as plain text."""

from fairlens.dashboard.components.wording import edit_name, plain, set_name
from fairlens.dashboard.workspace.boxes import boxes_of
from fairlens.figures.markup import category_name, templates

_templates = templates("dashboard")
_templates.filters |= {
    "plain": plain,
    "category": category_name,
    "set": set_name,
    "name": edit_name,
}
_templates.globals["boxes_of"] = boxes_of
_templates.globals["ui"] = _templates.get_template("components/controls.html").module


def render(template: str, /, **values: object) -> str:
    return _templates.get_template(f"{template}.html").render(values)
