"""Form fields that take their default, limits and help from a declared `Option`."""

from dataclasses import dataclass
from typing import Any

from pydantic import Field

from fairlens.dashboard.workspace.values import Frozen
from fairlens.options import Declared, Options, declared


@dataclass(frozen=True)
class Box:
    """The control for one option. With `percent`, it shows a share of 1 as a percentage."""

    group: type[Options]
    option: str
    label: str
    percent: bool = False

    @property
    def declared(self) -> Declared:
        return declared(self.group)[self.option]

    @property
    def is_number(self) -> bool:
        return self.declared.types in ((int,), (float,))

    def holding(self, value: object) -> object:
        """Convert an option's value to what the form holds: text, but for a switch or choice."""
        if isinstance(value, bool) or (value and self.declared.choices):
            return value
        if isinstance(value, int | float):
            return f"{100 * value:g}" if self.percent else str(value)
        return ", ".join(map(str, value)) if isinstance(value, tuple) else value or ""


def box(
    group: type[Options], option: str, label: str, *, percent: bool = False, start: object = None
) -> Any:
    """Declare a form's field for an option of `group`.

    It starts at the option's default. `start` overrides that, where the page should begin with less
    work than the library does.
    """
    control = Box(group, option, label, percent)
    field: Any = Field(control.holding(control.declared.default if start is None else start))
    field.metadata.append(control)
    return field


def boxes_of(form: Frozen | type[Frozen]) -> dict[str, Box]:
    """Return the `Box` of each field of a form that stands for an option, by field name."""
    fields = (form if isinstance(form, type) else type(form)).model_fields
    return {n: each for n, field in fields.items() for each in field.metadata if type(each) is Box}
