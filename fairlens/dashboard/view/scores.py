"""The scores that a workspace has: those of its own pairs, and the sets on the Compare tab."""

from collections.abc import Generator
from dataclasses import dataclass

from fairlens.dashboard.view.pairs import pair_set
from fairlens.dashboard.view.view import NotYetError, View, derived
from fairlens.dashboard.workspace.forms import OWN_SCORES
from fairlens.dashboard.workspace.record import THIS_PAIR
from fairlens.errors import FairLensError
from fairlens.jobs.registry import JobStatus, Work
from fairlens.jobs.runner import Runner
from fairlens.locate.published import LANGUAGES, PAPER_MODELS, import_scores
from fairlens.locate.scores import Scores, load_scores
from fairlens.locate.shipped import bundled_scores
from fairlens.operations.score import ScoreRequest
from fairlens.pairs.pair import Pair, PairSet
from fairlens.progress import Progress

_WAITING = "Waiting for the scores."


def paper_set_names(folder: str) -> list[str]:
    """The Compare tab's names for the scores of one of the paper's models, one a language."""
    return [f"{folder}, {language}" for language in LANGUAGES]


@dataclass(frozen=True)
class PaperScores(Work[dict[str, Scores]]):
    """The work of downloading the published scores of one of the paper's models."""

    folder: str

    def steps(self, runner: Runner) -> Generator[Progress | dict[str, Scores]]:
        sets, names = {}, paper_set_names(self.folder)
        for done, language in enumerate(LANGUAGES):
            yield Progress("Downloading", done / len(LANGUAGES))
            sets[names[done]] = import_scores(f"paper:{self.folder}/{language}")
        yield sets


@derived
def set_score_job(view: View) -> JobStatus[Scores]:
    """Follow the scoring of the set of pairs, unless the person has stopped it."""
    if view.known_model is None:
        return view.waiting_for_model()
    # Categories that have not changed are taken from the scores that the page had last.
    earlier = view.session.last_scores
    work = view.on_model(ScoreRequest(pair_set(view), view.draft.unequal, earlier=earlier))
    stopped = view.workspace.stopped == view.draft.pairs
    outcome = view.stored(work) if stopped else view.follow(work)
    view.session.last_scores = outcome.result or earlier
    return outcome


@derived
def pair_score_job(view: View) -> JobStatus[Scores]:
    """Follow the scoring of "This pair", which is aligned whatever the setting for the set."""
    if view.draft.scored is None:
        return JobStatus()
    if view.known_model is None:
        return view.waiting_for_model()
    pairs = PairSet([Pair(*view.draft.scored, THIS_PAIR)])
    return view.follow(view.on_model(ScoreRequest(pairs, "align")))


def scores_of(outcome: JobStatus[Scores]) -> Scores:
    if outcome.result is None:
        raise NotYetError(_WAITING if outcome.progress else "The pairs have not been scored.")
    return outcome.result


def paper_downloads(view: View) -> dict[str, JobStatus[dict[str, Scores]]]:
    folders = (each for each in view.workspace.compare.papers if each in PAPER_MODELS)
    return {folder: view.follow(PaperScores(folder)) for folder in folders}


@derived
def score_sets(view: View) -> dict[str, Scores]:
    """Return all the sets of scores that have arrived, by name."""
    own = set_score_job(view).result
    sets = ({OWN_SCORES: own} if own else {}) | bundled_scores()
    for download in paper_downloads(view).values():
        sets |= download.result or {}
    uploaded = view.workspace.compare.uploaded
    return sets | {each.name: view.blobs.read_file(each, load_scores) for each in uploaded}


def score_set(view: View, name: str) -> Scores:
    if name == OWN_SCORES:
        return scores_of(set_score_job(view))
    if scores := score_sets(view).get(name):
        return scores
    if any(each.progress for each in paper_downloads(view).values()):
        raise NotYetError(_WAITING)
    raise FairLensError(f"The scores {name} are no longer on the Compare tab.")
