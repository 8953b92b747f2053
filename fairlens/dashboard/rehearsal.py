"""`fairlens prepare`: running a workshop's lessons beforehand, to fill the caches for them."""

import time
from collections.abc import Iterator

from fairlens.dashboard.learn.lessons import LESSONS, Lesson
from fairlens.dashboard.view.host import Host
from fairlens.dashboard.view.session import Session
from fairlens.dashboard.view.view import NotYetError, View
from fairlens.dashboard.workspace.blobs import BlobStore
from fairlens.dashboard.workspace.record import Workspace
from fairlens.edits.edit import NO_EDIT
from fairlens.engine.choice import ModelChoice
from fairlens.errors import FairLensError
from fairlens.evaluation.settings import EvaluationSettings, load_tasks, task_names
from fairlens.jobs.limits import LOCAL
from fairlens.jobs.local import LocalRunner
from fairlens.locate.published import LANGUAGES, PAPER_MODELS, import_scores
from fairlens.operations.score import ScoreRequest
from fairlens.pairs.sources import BUILTIN, load_pairs
from fairlens.progress import Progress, Reporter

_POLL_SECONDS = 0.2


def rehearse(choice: ModelChoice, tasks: str, paper: bool, report: Reporter) -> Iterator[str]:
    """Fetch and compute all that the lessons need, and yield a sentence as each part is ready.

    `tasks` names benchmarks to fetch too, and `paper` asks for the paper's published scores. The
    downloads come first, since they can fail.
    """
    for name in task_names(tasks):
        report(Progress(f"Fetching {name}"))
        load_tasks(EvaluationSettings((name,), limit=1), [NO_EDIT])
        yield f"Fetched {name}."
    for folder in PAPER_MODELS if paper else ():
        report(Progress(f"Fetching the paper's scores for {folder}"))
        for language in LANGUAGES:
            import_scores(f"paper:{folder}/{language}")
        yield f"Fetched the paper's scores for {folder}."

    runner = LocalRunner(choice, LOCAL)
    runner.start()
    for progress in runner.loading():
        report(progress)
    if (model := runner.state.in_use) is None:
        raise FairLensError(str(runner.state.error))
    yield f"Fetched {model.name}, which runs in {model.dtype} on {model.device}."

    for source in BUILTIN:
        for step in runner.run(ScoreRequest(load_pairs(source))):
            if isinstance(step, Progress):
                report(step)
        yield f"Scored {source}."
    host, session = Host(runner), Session("rehearsal", BlobStore(LOCAL.score_bytes))
    for number, lesson in enumerate(LESSONS.values(), start=1):
        while doing := _unfinished(lesson, View(host, session, Workspace())):
            report(doing)
            time.sleep(_POLL_SECONDS)
        yield f"Ran lesson {number} of {len(LESSONS)}."


def _unfinished(lesson: Lesson, view: View) -> Progress | None:
    """Start or poll a lesson's work, and return its progress, or None once it has finished."""
    try:
        lesson.measurements(view)
    except NotYetError:
        view.session.follow_only(view.lookups.followed)
        outcomes = [job.outcome for job in view.lookups.followed.values()]
        if errors := [each.error for each in outcomes if each.error]:
            raise FairLensError(errors[0]) from None
        return next((each.progress for each in outcomes if each.progress), Progress("Measuring"))
    return None
