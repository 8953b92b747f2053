"""Binds components to a visit: after each handler, only what changed is sent to the browser."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from inspect import isgeneratorfunction
from threading import Lock
from typing import Any, TypeVar

import gradio as gr
import plotly.graph_objects as go
from gradio.blocks import Block
from gradio.components import Component

from fairlens.dashboard.components import caption, panel, plot, render
from fairlens.dashboard.held import Download, Notice
from fairlens.dashboard.visit import Visit
from fairlens.dashboard.work import forget_other_model
from fairlens.errors import FairLensError
from fairlens.jobs.runner import Runner
from fairlens.storage.spreadsheets import Row, rows_bytes

Shown = TypeVar("Shown", bound=Block)
Properties = dict[str, Any]

TYPING = "typing"

_LOST = Notice(
    "The server no longer holds this page's pairs and selection, as happens when it restarts. "
    "Reload the page.",
    is_error=True,
)
# Python runs one thread at a time. If all visitors drew at once, a token check would wait for all.
_drawing_figures = Lock()

# A handler takes the visit and its inputs. If it is a generator, the page redraws at each yield.
Handler = Callable[..., Iterator[None] | None]


@dataclass(frozen=True, eq=False)
class _View:
    component: Block
    properties: Callable[[Visit], Properties]
    depends_on: Callable[[Visit], object]
    group: str | None
    waits_for_tab: str | None


class Page:
    """Views follow the visit, and any handler may redraw any view.

    A handler that must be quick names a `group`, and redraws only the views of that group.
    """

    def __init__(self, runner: Runner, first: Visit) -> None:
        self.runner = runner
        self.first = first
        self._views: list[_View] = []
        self._listeners: list[Callable[[gr.State], object]] = []
        self._tables: dict[str, tuple[Callable[[Visit], Sequence[Row]], gr.HTML]] = {}
        self._lazy_tab: str | None = None

    @contextmanager
    def lazy_tab(self, label: str) -> Iterator[None]:
        """A tab whose figures and panels are not kept up to date until it is first opened."""

        def see(visit: Visit) -> None:
            visit.seen_tabs |= {label}

        with gr.Tab(label, id=label.lower()) as tab:
            self._lazy_tab = label
            yield
            self._lazy_tab = None
        self.on([tab.select], see, place="tabs")

    def show(
        self,
        build: Callable[..., Shown],
        properties: Callable[[Visit], Properties],
        depends_on: Callable[[Visit], object] | None = None,
        *,
        group: str | None = None,
        waits_for_tab: str | None = None,
    ) -> Shown:
        """A component that follows the visit. `depends_on` spares costly `properties`."""
        component = build(**properties(self.first))
        view = _View(component, properties, depends_on or properties, group, waits_for_tab)
        self.first.drawn = {**self.first.drawn, view: view.depends_on(self.first)}
        self._views.append(view)
        return component

    def control(self, build: Callable[..., Shown], value: Callable[[Visit], object]) -> Shown:
        """One that shows what the visitor entered, until a link or a lesson sets it."""
        return self.show(build, lambda visit: {"value": value(visit)}, lambda visit: visit.set_ups)

    def html(
        self,
        draw: Callable[[Visit], str],
        depends_on: Callable[[Visit], object] | None = None,
        *,
        group: str | None = None,
        **options: Any,
    ) -> gr.HTML:
        build = partial(panel, **options)
        return self.show(
            build,
            lambda visit: {"value": draw(visit)},
            depends_on,
            group=group,
            waits_for_tab=self._lazy_tab,
        )

    def figure(
        self,
        name: str,
        label: str,
        reading: str,
        draw: Callable[[Visit], go.Figure | None],
        depends_on: Callable[[Visit], object],
        group: str | None = None,
    ) -> gr.HTML:
        """A Plotly figure, with a line under it on how to read it."""

        def properties(visit: Visit) -> Properties:
            with _drawing_figures:
                drawn = draw(visit)
                return {"value": "" if drawn is None else drawn.to_json()}

        build = partial(plot, label=label, elem_id=name)
        component = self.show(
            build, properties, depends_on, group=group, waits_for_tab=self._lazy_tab
        )
        caption(reading)
        return component

    def table(self, name: str, rows: Callable[[Visit], Sequence[Row]], source: gr.HTML) -> None:
        """Have the panel's `data-table` button download `rows` as CSV."""
        self._tables[name] = rows, source

    def notices(self, place: str, *, group: str | None = None) -> None:
        """Where the messages of handlers with this `place` appear."""
        self.html(
            lambda visit: render("notice", notice=visit.notices.get(place)),
            lambda visit: visit.notices.get(place),
            group=group,
            elem_id=f"{place}-notice",
            elem_classes="optional",
        )

    def on(
        self,
        triggers: Sequence[Any],
        handler: Handler,
        inputs: Sequence[Component] = (),
        *,
        place: str,
        group: str | None = None,
    ) -> None:
        """Run `handler(visit, *inputs)` on any of `triggers`."""

        def stream(state: list[Visit], *values: Any) -> Iterator[list[Any]]:
            yield from self._run(handler, place, state[0], values, group)

        def respond(state: list[Visit], *values: Any) -> list[Any]:
            return next(stream(state, *values))

        # Gradio would refuse a number typed past a slider's end, which the handlers clamp.
        preprocess = not any(isinstance(each, gr.Slider) for each in inputs)
        listen = partial(self._listen, triggers, inputs=inputs, group=group, preprocess=preprocess)
        if isgeneratorfunction(handler):
            # It may go on for minutes, and a click made meanwhile must neither wait nor be lost.
            listen(stream, trigger_mode="multiple")
        else:
            listen(respond, trigger_mode="always_last")

    def on_action(
        self, sources: Iterable[gr.HTML], handler: Handler, *, place: str, event: str = "submit"
    ) -> None:
        """Run `handler(visit, action, value)` when a panel's button or a plot is used."""

        def stream(state: list[Visit], raised: gr.EventData) -> Iterator[list[Any]]:
            yield from self._run(handler, place, state[0], (raised.action, raised.value), None)

        triggers = [getattr(source, event) for source in sources]
        self._listen(triggers, stream, (), group=None, trigger_mode="multiple")

    def on_opening(self, blocks: gr.Blocks, handler: Handler, *, place: str) -> None:
        """Run `handler(visit, query)` with the parameters of the page's address."""

        def stream(state: list[Visit], request: gr.Request) -> Iterator[list[Any]]:
            state[0].opened = True
            state[0].notify("link", None)
            yield from self._run(handler, place, state[0], [dict(request.query_params)], None)

        self._listen([blocks.load], stream, (), group=None, trigger_mode="multiple")

    def wire(self) -> None:
        """Attach the handlers, now that all the views exist."""
        sources = [source for _, source in self._tables.values()]
        self.on_action(sources, self._save_table, place="tables", event="select")
        # Gradio copies a bare dataclass field by field whenever it describes the page.
        state = gr.State([self.first])
        for attach in self._listeners:
            attach(state)

    def _save_table(self, visit: Visit, action: str, name: str) -> None:
        if rows := self._tables[name][0](visit):
            visit.download = Download(f"{name}.csv", rows_bytes(rows))

    def _redrawn(self, group: str | None) -> list[_View]:
        return [view for view in self._views if group in (None, view.group)]

    def _listen(
        self,
        triggers: Sequence[Any],
        function: Any,
        inputs: Sequence[Component],
        *,
        group: str | None,
        **options: Any,
    ) -> None:
        self._listeners.append(
            lambda state: gr.on(
                list(triggers),
                function,
                [state, *inputs],
                [view.component for view in self._redrawn(group)],
                # A token check never waits behind other events.
                queue=group != TYPING,
                api_visibility="private",
                show_progress="hidden",
                show_progress_on=[],
                concurrency_limit=None,
                **options,
            )
        )

    def _run(
        self, handler: Handler, place: str, visit: Visit, values: Sequence[Any], group: str | None
    ) -> Iterator[list[Any]]:
        views = self._redrawn(group)
        visit.notify(place, None)
        if group is None:
            # Another tab may have switched the model.
            forget_other_model(self.runner, visit)
            if not visit.opened:
                visit.notify("link", _LOST)
        try:
            for _ in handler(visit, *values) or ():
                yield _changes(visit, views)
        except FairLensError as error:
            visit.notify(place, Notice(str(error), is_error=True))
        yield _changes(visit, views)


def _changes(visit: Visit, views: Sequence[_View]) -> list[Any]:
    # Handlers run side by side. Without the lock, a slow drawing of an older state could reach
    # the browser after a newer one; without the copy, it could mix the two.
    with visit.drawing:
        now = replace(visit)
        drawn, live = dict(now.drawn), {None, *now.seen_tabs}
        drawn.update((view, view.depends_on(now)) for view in views if view.waits_for_tab in live)
        updates = [
            gr.skip() if drawn[view] == now.drawn[view] else gr.update(**view.properties(now))
            for view in views
        ]
        visit.drawn = drawn
        return updates
