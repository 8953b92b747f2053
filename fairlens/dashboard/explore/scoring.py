"""Which scores are shown: their category, ranking and settings, and where they came from."""

from typing import get_args

from fairlens.dashboard.components.sections import Section
from fairlens.dashboard.components.wording import SITE_NAMES
from fairlens.dashboard.view.choice import shown_choice
from fairlens.dashboard.view.entries import number
from fairlens.dashboard.view.pairs import is_example, pair_set
from fairlens.dashboard.view.scores import pair_score_job, set_score_job
from fairlens.dashboard.view.view import View, attempt
from fairlens.dashboard.workspace.record import THIS_PAIR, PickBy, Workspace
from fairlens.jobs.registry import JobStatus
from fairlens.locate.scores import CAUSAL, RANKING_NAMES, category_scores, split_left_out
from fairlens.operations.opening import example_prompts
from fairlens.pairs.pair import CATEGORIES

section = Section("explore")

_GATED_SITES = {site: name.capitalize() for site, name in SITE_NAMES.items()}
_PLAIN_SITES = {"down_proj_input": "Output", "up_proj": "Up"}


@section.panel("category")
def _category(view: View) -> dict[str, object]:
    return {"choice": shown_choice(view)}


@section.action("category")
def _choose_category(view: View, category: str) -> Workspace:
    """Choose a category. An example that nobody has touched gives way to this one's."""
    workspace = (choice := shown_choice(view)).with_pick(category=category)
    if choice.is_guest or category not in CATEGORIES or not is_example(view):
        return workspace
    first, second = example_prompts(category)
    return workspace.with_draft(prompt_1=first, prompt_2=second)


@section.panel("ranking")
def _ranking(view: View) -> dict[str, object]:
    choice = shown_choice(view)
    given = attempt(lambda: choice.rankings)
    gated = attempt(lambda: choice.scores.model.gated) is not False
    rankings = given or get_args(PickBy)
    return {
        "choice": choice,
        "rankings": {ranking: RANKING_NAMES[ranking] for ranking in rankings},
        "ranking": choice.ranking if given else choice.pick.ranking,
        "sites": _GATED_SITES if gated else _PLAIN_SITES,
        "site": attempt(lambda: choice.site) or choice.pick.site,
    }


@section.panel("score-status")
def _status(view: View) -> dict[str, object]:
    guest, choice = view.draft.guest, attempt(shown_choice, view)
    scores = choice and attempt(lambda: choice.scores)
    category = choice.category if choice else ""
    typed = category == THIS_PAIR and not guest
    outcome = JobStatus(scores) if guest else pair_score_job(view) if typed else set_score_job(view)
    of_the_set = scores and not (guest or typed)
    left_out, unused = split_left_out(scores, pair_set(view)) if scores and of_the_set else ([], [])
    return {
        "guest": guest,
        "typed": typed,
        "outcome": outcome,
        "scores": scores,
        "category": category,
        "set": pair_set(view).name,
        "used": sum(pair.category == category for pair in scores.used) if scores else 0,
        "controls": category_scores(scores, category).sample.controls if scores else (),
        "left_out": left_out,
        "controls_left_out": len(unused),
    }


@section.action("rank")
def _rank(view: View, ranking: PickBy) -> Workspace:
    """Change the ranking, and have the figures show what it ranks by."""
    lens = "causes" if ranking in CAUSAL else "responds"
    return shown_choice(view).with_pick(ranking=ranking).with_field("explore.lens", lens)


@section.action("alpha")
def _alpha(view: View, typed: str) -> Workspace:
    return shown_choice(view).with_pick(alpha=number(typed, "α", 0, 1))


@section.action("stop-scoring")
def _stop(view: View) -> Workspace:
    return view.workspace.but(stopped=view.draft.pairs)
