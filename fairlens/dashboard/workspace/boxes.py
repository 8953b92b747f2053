"""Form fields that take their default, limits and help from a declared option."""

from dataclasses import dataclass
from typing import Any

from pydantic import Field

from fairlens.dashboard.workspace.values import Frozen
from fairlens.options import Declared, Options, declared


@dataclass(frozen=True)
class Box:
    """The control for one option. With `percent`, it shows a share of 1 as so many of 100."""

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
        """What the form holds for this value. All but switches and choices are held as text."""
        if isinstance(value, bool) or self.declared.choices:
            return value
        if isinstance(value, int | float):
            return f"{100 * value:g}" if self.percent else str(value)
        return ", ".join(map(str, value)) if isinstance(value, tuple) else value or ""


def box(
    group: type[Options], option: str, label: str, *, percent: bool = False, start: object = None
) -> Any:
    """Declare a field of a form. `start` is given only where the page starts with less work."""
    control = Box(group, option, label, percent)
    field: Any = Field(control.holding(control.declared.default if start is None else start))
    field.metadata.append(control)
    return field


def boxes_of(form: Frozen | type[Frozen]) -> dict[str, Box]:
    """The fields of a form that stand for options, by name."""
    fields = (form if isinstance(form, type) else type(form)).model_fields
    return {n: each for n, field in fields.items() for each in field.metadata if type(each) is Box}
