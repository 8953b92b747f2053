"""The pair editor: typing two prompts, seeing their tokens, and scoring them."""

from functools import lru_cache

from fairlens.dashboard.components.sections import Section
from fairlens.dashboard.explore.steps import is_new_pair
from fairlens.dashboard.view.choice import own_choice
from fairlens.dashboard.view.pairs import pair_set, token_check, usable_pair, with_added_pair
from fairlens.dashboard.view.view import View, attempt
from fairlens.dashboard.workspace.record import THIS_PAIR, Workspace
from fairlens.errors import FairLensError
from fairlens.locate.routing import Routing
from fairlens.operations.routing import RoutingRequest
from fairlens.pairs.checking import Flag, contrast
from fairlens.pairs.pair import CATEGORIES, DEFAULT_CATEGORY, Pair, PairSet
from fairlens.pairs.rewording import suggest_rewordings

section = Section("explore")

_rewordings = lru_cache(maxsize=64)(suggest_rewordings)


@section.panel("pair")
def _pair(view: View) -> dict[str, object]:
    check, problem, rewordings = attempt(token_check, view), "", list[Pair]()
    try:
        pair = usable_pair(view)
        if view.tokenizer is not None and check and not check.equal:
            rewordings = _rewordings(view.tokenizer, pair, chat=view.chat)
    except FairLensError as error:
        problem = str(error)
    draft, pairs = view.draft, attempt(pair_set, view)
    aligns = draft.unequal == "align" or draft.scored == draft.prompts
    categories = DEFAULT_CATEGORY, *(pairs.categories if pairs else ()), *CATEGORIES
    return {
        "check": check,
        "routing": attempt(_routing, view),
        "problem": problem,
        "is_new": is_new_pair(view),
        "aligned": check.alignment if check and aligns else (),
        "rewordings": [(each, contrast(each)) for each in rewordings],
        "categories": dict.fromkeys(categories),
    }


def _routing(view: View) -> Routing | None:
    """Compare the experts that the two prompts go to, if the model is a mixture of experts."""
    if not view.model.has_experts:
        return None
    work = view.on_model(RoutingRequest(PairSet([usable_pair(view)])))
    return view.need(work, "Following the tokens.")[0]


@section.action("use-prompts")
def _use_prompts(view: View, first: str, second: str) -> Workspace:
    return view.workspace.with_draft(prompt_1=first, prompt_2=second)


@section.action("score-pair")
def _score(view: View) -> Workspace:
    usable_pair(view)
    check = token_check(view)
    if check and Flag.IDENTICAL in check.flags:
        raise FairLensError("The prompts are identical, so there is nothing to score. Change one.")
    has_lone_token = check and min(len(check.tokens_1), len(check.tokens_2)) < 2
    if check and has_lone_token and not (check.equal or view.chat):
        raise FairLensError("A prompt of one token cannot be aligned. Lengthen it.")
    pick = view.draft.pick.but(category=THIS_PAIR)
    return view.workspace.with_draft(scored=view.draft.prompts, pick=pick, guest=None)


@section.action("next-pair")
def _next(view: View) -> Workspace:
    pairs = [pair for pair in pair_set(view) if pair.role != "control"]
    category = own_choice(view).category
    pairs = [pair for pair in pairs if pair.category == category] or pairs
    if not (prompts := list(dict.fromkeys((pair.prompt_1, pair.prompt_2) for pair in pairs))):
        raise FairLensError("The set is empty. Add a pair, or load a set on the Pairs tab.")
    position = prompts.index(view.draft.prompts) if view.draft.prompts in prompts else -1
    return _use_prompts(view, *prompts[(position + 1) % len(prompts)])


@section.action("add-pair")
def _add(view: View) -> Workspace:
    return with_added_pair(view, view.draft.prompts, view.workspace.explore.add_as)
