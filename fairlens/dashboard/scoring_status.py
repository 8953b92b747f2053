"""The line that says what is being scored, or what the scores shown came from."""

from collections.abc import Iterator
from functools import partial

from fairlens.dashboard.components import render
from fairlens.dashboard.page import Page
from fairlens.dashboard.visit import Visit
from fairlens.dashboard.work import score_set
from fairlens.jobs.runner import Runner
from fairlens.locate.scores import category_scores


def add_scoring_status(page: Page, name: str, *, scope: bool = False) -> None:
    """A `scope` one shows only progress, and scores that are out of date."""
    status = page.html(partial(_draw, scope), elem_id=name)
    page.on_action([status], partial(_act, page.runner), place="scores")


def _draw(scope: bool, visit: Visit) -> str:
    scores = None if scope else visit.shown_scores
    return render(
        "score_status",
        job=visit.scoring,
        scores=scores,
        category=visit.category,
        used=[pair for pair in scores.used if pair.category == visit.category] if scores else [],
        outdated=visit.scored != visit.score_request and "scores" not in visit.notices,
        earlier=visit.scored,
        guest=visit.guest and not scope and visit.guest_name,
        controls=category_scores(scores, visit.category).sample.controls if scores else (),
        has_control=visit.control is not None,
    )


def _act(runner: Runner, visit: Visit, action: str, value: object) -> Iterator[None]:
    if action == "back":
        visit.show_guest(None)
    elif action == "stop":
        visit.scoring = None
    else:
        yield from score_set(runner, visit)
