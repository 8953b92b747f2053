"""Panels, which are functions of a view, and actions, which give a new workspace."""

import json
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import plotly.graph_objects as go
from pydantic import ConfigDict, validate_call

from fairlens.dashboard.components.markup import render
from fairlens.dashboard.components.wording import plain
from fairlens.dashboard.view.launch import Launch
from fairlens.dashboard.view.view import NotYetError, View
from fairlens.dashboard.workspace.record import TabName, Workspace
from fairlens.errors import FairLensError
from fairlens.storage.spreadsheets import SpreadsheetRow, rows_bytes

Panel = Callable[[View], str]
Action = Callable[..., Workspace | None]
TemplateValues = Callable[[View], Mapping[str, object]]
# A function with all its arguments, so that a figure can depend on nothing else.
Drawing = partial[go.Figure]

_Action = TypeVar("_Action", bound=Action)
_Rows = TypeVar("_Rows", bound=Callable[[View], Sequence[SpreadsheetRow]])

# Python runs one thread at a time. If all visitors drew at once, a token check would wait for all.
_drawing_figures = threading.Lock()
_validated = validate_call(config=ConfigDict(arbitrary_types_allowed=True))


class Section:
    """Some panels, with their templates in `folder`, and the actions of their controls.

    A panel that raises a `FairLensError` shows its message. An action that does is refused whole.
    """

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.panels: dict[str, Panel] = {}
        self.actions: dict[str, Action] = {}

    def panel(self, name: str) -> Callable[[TemplateValues], TemplateValues]:
        """The function gives the values for the template of that name."""

        def register(values: TemplateValues) -> TemplateValues:
            self.panels[name] = partial(_html, f"{self.folder}/{name}", values)
            return values

        return register

    def figure(self, name: str) -> Callable[[Callable[[View], Drawing]], Callable[[View], Drawing]]:
        def register(drawing: Callable[[View], Drawing]) -> Callable[[View], Drawing]:
            self.panels[name] = partial(_figure, name, drawing)
            return drawing

        return register

    def action(self, name: str) -> Callable[[_Action], _Action]:
        """The function takes a view, then the control's values, which are checked by type."""

        def register(action: _Action) -> _Action:
            self.actions[name] = _validated(action)
            return action

        return register

    def table(self, name: str) -> Callable[[_Rows], _Rows]:
        """The action of this name, which ends in ".csv", downloads the function's rows."""

        def register(rows_of: _Rows) -> _Rows:
            @self.action(name)
            def download(view: View) -> None:
                if not (rows := rows_of(view)):
                    raise FairLensError("There is nothing to download yet.")
                view.reply.downloads.append((name, rows_bytes(rows)))

            return rows_of

        return register

    def launches(self, launch: Launch[Any]) -> None:
        for action in launch.start, launch.stop, launch.revisit:
            self.action(f"{launch.slot}.{action.__name__}")(action)


@dataclass(frozen=True)
class Tab:
    """Its `layout.html` has a place for each panel of its sections."""

    name: TabName
    title: str
    sections: Sequence[Section]


def _html(template: str, values: TemplateValues, view: View) -> str:
    try:
        return render(template, workspace=view.workspace, limits=view.limits, **values(view))
    except FairLensError as error:
        return render(
            "components/absent", text=str(error), fault=not isinstance(error, NotYetError)
        )


def _figure(name: str, drawing_of: Callable[[View], Drawing], view: View) -> str:
    try:
        drawing = drawing_of(view)
    except FairLensError as error:
        return json.dumps({"absent": plain(str(error))})
    inputs, figures = (drawing.func, drawing.args, drawing.keywords), view.session.figures
    if name not in figures or figures[name][0] != inputs:
        with _drawing_figures:
            figures[name] = inputs, drawing().to_json()
    return figures[name][1]
