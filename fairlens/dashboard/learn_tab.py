"""The Learn tab, and the bar that keeps a lesson's question in view on the other tabs."""

from collections.abc import Iterator
from functools import partial

from fairlens.dashboard.components import render
from fairlens.dashboard.held import TabRequest
from fairlens.dashboard.lessons import LESSONS, run_lesson
from fairlens.dashboard.page import Page
from fairlens.dashboard.visit import Visit
from fairlens.jobs.runner import Runner


def add_learn_tab(page: Page) -> None:
    lessons = page.html(
        lambda visit: render("learn", names=list(LESSONS), learned=visit.learned),
        lambda visit: visit.learned,
        elem_id="lessons",
    )
    page.on_action([lessons], partial(_set_up, page.runner), place="lesson")


def add_lesson_bar(page: Page) -> None:
    bar = page.html(
        lambda visit: render("lesson_bar", names=list(LESSONS), **_bar(visit)),
        _bar,
        elem_id="lesson-bar",
        elem_classes="optional",
    )
    page.on_action([bar], _leave, place="lesson")


def _bar(visit: Visit) -> dict[str, object]:
    if (lesson := visit.lesson) is None or lesson.dismissed:
        return {"name": None}
    job = visit.scoring or visit.generating or visit.fitting or visit.testing
    return {
        "name": lesson.name,
        "progress": lesson.measuring and job and job.progress,
        "found": visit.learned.get(lesson.name),
        "notice": visit.notices.get("lesson"),
    }


def _set_up(runner: Runner, visit: Visit, action: str, name: str) -> Iterator[None]:
    if name in LESSONS:
        yield from run_lesson(runner, visit, name)


def _leave(visit: Visit, action: str, value: object) -> None:
    if visit.lesson:
        visit.lesson.dismissed = True
    if action == "learn":
        visit.tab = TabRequest("learn")
