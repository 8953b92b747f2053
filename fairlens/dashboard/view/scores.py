"""The scores that a workspace has: its own pairs', and the sets on the Compare tab."""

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
from fairlens.locate.scores import Scores
from fairlens.locate.shipped import bundled_scores
from fairlens.operations.score import ScoreRequest
from fairlens.pairs.pair import Pair, PairSet
from fairlens.progress import Progress


def paper_set_names(folder: str) -> list[str]:
    """The Compare tab's names for the scores of one of the paper's models, one a language."""
    return [f"{folder}, {language}" for language in LANGUAGES]


@dataclass(frozen=True)
class PaperScores(Work[dict[str, Scores]]):
    """The published scores of one of the paper's models, in each language."""

    folder: str

    def steps(self, runner: Runner) -> Generator[Progress | dict[str, Scores]]:
        sets, names = {}, paper_set_names(self.folder)
        for done, language in enumerate(LANGUAGES):
            yield Progress("Downloading", done / len(LANGUAGES))
            sets[names[done]] = import_scores(f"paper:{self.folder}/{language}")
        yield sets


@derived
def set_scoring(view: View) -> JobStatus[Scores]:
    if view.known_model is None:
        return _without_model(view)
    # Categories that have not changed are taken from the scores that the page had last.
    earlier = view.session.last_scores
    work = view.on_model(ScoreRequest(pair_set(view), view.draft.unequal, earlier=earlier))
    stopped = view.workspace.stopped == view.draft.pairs
    outcome = view.stored(work) if stopped else view.follow(work)
    view.session.last_scores = outcome.result or earlier
    return outcome


@derived
def pair_scoring(view: View) -> JobStatus[Scores]:
    """The typed pair is aligned if it has to be, whatever is done with the set's unequal pairs."""
    if view.draft.scored is None:
        return JobStatus()
    if view.known_model is None:
        return _without_model(view)
    pairs = PairSet([Pair(*view.draft.scored, THIS_PAIR)])
    return view.follow(view.on_model(ScoreRequest(pairs, "align")))


def scores_of(outcome: JobStatus[Scores]) -> Scores:
    if outcome.result is not None:
        return outcome.result
    if outcome.progress:
        raise NotYetError("Waiting for the scores.")
    raise NotYetError("The pairs have not been scored.")


def paper_downloads(view: View) -> dict[str, JobStatus[dict[str, Scores]]]:
    folders = (each for each in view.workspace.compare.papers if each in PAPER_MODELS)
    return {folder: view.follow(PaperScores(folder)) for folder in folders}


@derived
def score_sets(view: View) -> dict[str, Scores]:
    """By name, all that have arrived."""
    own = set_scoring(view).result
    sets = ({OWN_SCORES: own} if own else {}) | bundled_scores()
    for download in paper_downloads(view).values():
        sets |= download.result or {}
    return sets | {each.name: view.blobs.scores(each) for each in view.workspace.compare.uploaded}


def score_set(view: View, name: str) -> Scores:
    if name == OWN_SCORES:
        return scores_of(set_scoring(view))
    if scores := score_sets(view).get(name):
        return scores
    if any(each.progress for each in paper_downloads(view).values()):
        raise NotYetError("Waiting for the scores.")
    raise FairLensError(f"The scores {name} are no longer on the Compare tab.")


def _without_model(view: View) -> JobStatus[Scores]:
    if view.state.loading:
        return JobStatus(progress=Progress("Waiting for the model"))
    return JobStatus(error="No model is loaded.")
