"""The list of lessons, and the open lesson's question."""

from fairlens.dashboard.components.sections import Section
from fairlens.dashboard.learn.lessons import LESSONS
from fairlens.dashboard.view.view import NotYetError, View
from fairlens.dashboard.workspace.record import Workspace
from fairlens.errors import FairLensError

section, bar = Section("learn"), Section("learn")


@section.panel("lessons")
def _lessons(view: View) -> dict[str, object]:
    begun = (name for name in view.workspace.lessons.begun if name in LESSONS)
    return {"names": list(LESSONS), "measured": {name: _measured(view, name) for name in begun}}


@bar.panel("lesson-bar")
def _bar(view: View) -> dict[str, object]:
    name = view.workspace.lessons.open
    if name is None or name not in LESSONS or view.workspace.tab == "learn":
        return {"name": None}
    return {"name": name, "names": list(LESSONS), "measured": _measured(view, name)}


@section.action("lesson")
def _set_up(view: View, name: str) -> Workspace:
    lesson, lessons = LESSONS[name], view.workspace.lessons
    view.require_loaded()
    view.reply.show = lesson.panel
    begun = tuple(dict.fromkeys([*lessons.begun, name]))
    return lesson.set_up(view).but(lessons=lessons.but(open=name, begun=begun))


@bar.action("leave-lesson")
def _leave(view: View) -> Workspace:
    names, name = list(LESSONS), view.workspace.lessons.open
    following = names[names.index(name) + 1 :] if name in names else []
    view.reply.show = f"lesson-{(following or names[-1:])[0]}"
    return view.workspace.with_field("lessons.open", None).but(tab="learn")


def _measured(view: View, name: str) -> dict[str, object]:
    """Measure a lesson as it was set up, whatever the person has changed since."""
    try:
        return {"found": LESSONS[name].measurements(view), "fault": ""}
    except FairLensError as error:
        return {"found": None, "fault": "" if isinstance(error, NotYetError) else str(error)}
