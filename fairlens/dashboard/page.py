"""Binds components to a visit: after each handler, only what changed is sent to the browser."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from inspect import isgeneratorfunction
from typing import Any, TypeVar

import gradio as gr
from gradio.components import Component

from fairlens.dashboard.components import panel, render
from fairlens.dashboard.visit import Notice, Visit
from fairlens.errors import FairLensError
from fairlens.jobs.runner import Runner

Shown = TypeVar("Shown", bound=Component)
Properties = dict[str, Any]

# A handler takes the visit and its inputs. If it is a generator, the page redraws at each yield.
Handler = Callable[..., Iterator[None] | None]


@dataclass(frozen=True)
class _View:
    component: Component
    properties: Callable[[Visit], Properties]
    depends_on: Callable[[Visit], object]


class Page:
    def __init__(self, runner: Runner, first: Visit) -> None:
        self.runner = runner
        self.first = first
        self._views: list[_View] = []
        self._listeners: list[Callable[[gr.State], object]] = []

    def show(
        self,
        build: Callable[..., Shown],
        properties: Callable[[Visit], Properties],
        depends_on: Callable[[Visit], object] | None = None,
    ) -> Shown:
        """A component that follows the visit. `depends_on` spares costly `properties`."""
        view = _View(build(**properties(self.first)), properties, depends_on or properties)
        self.first.drawn = {**self.first.drawn, len(self._views): view.depends_on(self.first)}
        self._views.append(view)
        return view.component  # type: ignore[return-value]

    def html(
        self,
        draw: Callable[[Visit], str],
        depends_on: Callable[[Visit], object] | None = None,
        **options: Any,
    ) -> gr.HTML:
        return self.show(
            partial(panel, **options), lambda visit: {"value": draw(visit)}, depends_on
        )

    def notices(self, place: str) -> None:
        """Where the messages of handlers with this `place` appear."""
        self.html(
            lambda visit: render("notice", notice=visit.notices.get(place)),
            elem_id=f"{place}-notice",
        )

    def on(
        self,
        triggers: Sequence[Any],
        handler: Handler,
        inputs: Sequence[Component] = (),
        *,
        place: str,
        live: bool = False,
    ) -> None:
        """Run `handler` on any of `triggers`. A `live` one never waits behind the queue."""

        def stream(visit: Visit, *values: Any) -> Iterator[list[Any]]:
            yield from self._run(handler, place, visit, values)

        def respond(visit: Visit, *values: Any) -> list[Any]:
            [updates] = self._run(handler, place, visit, values)
            return updates

        function = stream if isgeneratorfunction(handler) else respond
        self._listen(triggers, function, inputs, queue=not live, trigger_mode="always_last")

    def on_action(self, sources: Iterable[gr.HTML], handler: Handler, *, place: str) -> None:
        """Run `handler(visit, action, value)` when a panel's button or a plot is used."""

        def stream(visit: Visit, event: gr.EventData) -> Iterator[list[Any]]:
            yield from self._run(handler, place, visit, (event.action, event.value))

        self._listen([source.submit for source in sources], stream, (), trigger_mode="multiple")

    def wire(self) -> None:
        """Attach the handlers. Any of them may redraw any view, so all views must exist first."""
        visit = gr.State(self.first)
        for attach in self._listeners:
            attach(visit)

    def _listen(
        self, triggers: Sequence[Any], function: Any, inputs: Sequence[Component], **options: Any
    ) -> None:
        self._listeners.append(
            lambda visit: gr.on(
                list(triggers),
                function,
                [visit, *inputs],
                [view.component for view in self._views],
                api_visibility="private",
                show_progress="hidden",
                show_progress_on=[],
                concurrency_limit=None,
                **options,
            )
        )

    def _run(
        self, handler: Handler, place: str, visit: Visit, values: Sequence[Any]
    ) -> Iterator[list[Any]]:
        visit.notify(place, None)
        try:
            for _ in handler(visit, *values) or ():
                yield self._changes(visit)
        except FairLensError as error:
            visit.notify(place, Notice(str(error), is_error=True))
        yield self._changes(visit)

    def _changes(self, visit: Visit) -> list[Any]:
        # Another handler may change the visit meanwhile, so this draws from a snapshot.
        snapshot = replace(visit)
        keys = {number: view.depends_on(snapshot) for number, view in enumerate(self._views)}
        visit.drawn = keys
        return [
            gr.skip()
            if keys[number] == snapshot.drawn[number]
            else gr.update(**view.properties(snapshot))
            for number, view in enumerate(self._views)
        ]
