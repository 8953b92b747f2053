"""Going through a workshop beforehand, which leaves all that it needs in the caches."""

from collections.abc import Iterator

from fairlens.dashboard.lessons import LESSONS, run_lesson
from fairlens.dashboard.visit import first_visit
from fairlens.edits.edit import NO_EDIT
from fairlens.engine.choice import ModelChoice
from fairlens.errors import FairLensError
from fairlens.evaluation.settings import Settings, load_tasks, task_names
from fairlens.jobs.limits import LOCAL
from fairlens.jobs.local import LocalRunner
from fairlens.locate.published import LANGUAGES, PAPER_MODELS, import_scores
from fairlens.operations.score import ScoreRequest
from fairlens.pairs.sources import BUILTIN, load_pairs
from fairlens.progress import Progress, Reporter


def rehearse(choice: ModelChoice, tasks: str, paper: bool, report: Reporter) -> Iterator[str]:
    """Says what is ready as it goes. The downloads come first, since they can fail."""
    for name in task_names(tasks):
        report(Progress(f"Fetching {name}"))
        load_tasks(Settings((name,), limit=1), [NO_EDIT])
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
    visit = first_visit(choice.name)
    for number, name in enumerate(LESSONS, start=1):
        for _ in run_lesson(runner, visit, name):
            job = visit.generating or visit.fitting or visit.testing
            report(job.progress if job else Progress(f"Lesson {number}"))
        yield f"Ran lesson {number} of {len(LESSONS)}."
