"""Registering panels, which draw a view, and actions, which give a new workspace."""

import json
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import plotly.graph_objects as go
from pydantic import ConfigDict, validate_call

from fairlens.dashboard.components.markup import render
from fairlens.dashboard.components.wording import plain
from fairlens.dashboard.view.launch import Launch
from fairlens.dashboard.view.view import NotYetError, Result, View
from fairlens.dashboard.workspace.record import TabName, Workspace
from fairlens.errors import FairLensError
from fairlens.jobs.registry import Work
from fairlens.storage.spreadsheets import SpreadsheetRow, rows_bytes

Panel = Callable[[View], str]
Action = Callable[..., Workspace | None]
TemplateValues = Callable[[View], Mapping[str, object]]
# A drawing function with all its arguments, which tell whether the figure has changed.
Drawing = partial[go.Figure]

_Action = TypeVar("_Action", bound=Action)
_Rows = TypeVar("_Rows", bound=Callable[[View], Sequence[SpreadsheetRow]])

# Python runs one thread at a time. If all visitors drew at once, a token check would wait for all.
_drawing_figures = threading.Lock()
_validated = validate_call(config=ConfigDict(arbitrary_types_allowed=True))


class Section:
    """One module's panels, with their templates in `folder`, and the actions of their controls.

    A panel that raises `FairLensError` shows its message. An action that does changes nothing.
    """

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.panels: dict[str, Panel] = {}
        self.actions: dict[str, Action] = {}

    def panel(self, name: str) -> Callable[[TemplateValues], TemplateValues]:
        """Register a function that gives the values for the template, and the panel, `name`."""

        def register(values: TemplateValues) -> TemplateValues:
            self.panels[name] = partial(_html, f"{self.folder}/{name}", values)
            return values

        return register

    def simple_panel(self, name: str, **values: object) -> None:
        """Register a panel whose template needs only the workspace and these constants."""
        self.panel(name)(lambda _: values)

    def figure(self, name: str) -> Callable[[Callable[[View], Drawing]], Callable[[View], Drawing]]:
        """Register a function that gives a `Drawing`. It is drawn again only if that differs."""

        def register(drawing: Callable[[View], Drawing]) -> Callable[[View], Drawing]:
            self.panels[name] = partial(_figure, name, drawing)
            return drawing

        return register

    def action(self, name: str) -> Callable[[_Action], _Action]:
        """Register a function of a view and a control's values, which are validated by type.

        It returns the new workspace, or None to leave that as it is.
        """

        def register(action: _Action) -> _Action:
            self.actions[name] = _validated(action)
            return action

        return register

    def download(self, name: str, content_of: Callable[[View], bytes], save_as: str = "") -> None:
        """Register the action `name`, which downloads a file of that name, or else of `save_as`."""

        @self.action(name)
        def send(view: View) -> None:
            view.reply.downloads.append((save_as or name, content_of(view)))

    def table(self, name: str) -> Callable[[_Rows], _Rows]:
        """Register the action `name`, such as "ranks.csv", which downloads a function's rows."""

        def register(rows_of: _Rows) -> _Rows:
            self.download(name, lambda view: _csv(rows_of(view)))
            return rows_of

        return register

    def launch(
        self,
        slot: str,
        work: Callable[[View], Work[Result]],
        subject: Callable[[View], str],
        repeats: bool = False,
    ) -> Launch[Result]:
        """Make a `Launch`, and register its actions: SLOT.start, SLOT.stop and SLOT.revisit."""
        launch = Launch(slot, work, subject, repeats)
        for action in launch.start, launch.stop, launch.revisit:
            self.action(f"{launch.slot}.{action.__name__}")(action)
        return launch


@dataclass(frozen=True)
class Tab:
    """One tab of the page. Its `layout.html` has a place for each panel of its sections."""

    name: TabName
    title: str
    sections: Sequence[Section]


def _csv(rows: Sequence[SpreadsheetRow]) -> bytes:
    if not rows:
        raise FairLensError("There is nothing to download yet.")
    return rows_bytes(rows)


def _html(template: str, values: TemplateValues, view: View) -> str:
    try:
        return render(template, workspace=view.workspace, limits=view.limits, **values(view))
    except FairLensError as error:
        is_fault = not isinstance(error, NotYetError)
        return render("components/absent", text=str(error), fault=is_fault)


def _figure(name: str, drawing_of: Callable[[View], Drawing], view: View) -> str:
    """Return a figure's JSON, or that of the reason why it is absent."""
    try:
        drawing = drawing_of(view)
    except FairLensError as error:
        return json.dumps({"absent": plain(str(error))})
    inputs, figures = (drawing.func, drawing.args, drawing.keywords), view.session.figures
    if name not in figures or figures[name][0] != inputs:
        with _drawing_figures:
            figures[name] = inputs, drawing().to_json()
    return figures[name][1]
