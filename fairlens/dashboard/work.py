"""Keeping a visit's results in step with its pairs and the model. Each yield redraws the page."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from fairlens.dashboard.held import Bench, Notice, Offer
from fairlens.dashboard.running import run_job
from fairlens.dashboard.visit import THIS_PAIR, Visit, first_visit
from fairlens.edits.edit import NO_EDIT, Edit, named_for
from fairlens.errors import FairLensError
from fairlens.jobs.limits import require_at_most
from fairlens.jobs.runner import Runner
from fairlens.locate.scores import Scores
from fairlens.operations.score import ScoreRequest
from fairlens.pairs.checking import check_pair
from fairlens.pairs.pair import Pair, PairSet, require_text
from fairlens.pairs.rewording import suggest_rewordings
from fairlens.progress import Progress

_UNDO_STEPS = 20


def typed_pair(visit: Visit) -> Pair:
    for number, prompt in enumerate(visit.prompts, start=1):
        require_text(prompt, f"Prompt {number}")
    return Pair(*visit.prompts, THIS_PAIR)


def check_prompts(runner: Runner, visit: Visit, *prompts: str | None) -> None:
    first, second = (prompt or "" for prompt in prompts)
    visit.prompts = first, second
    try:
        pair = typed_pair(visit)
    except FairLensError:
        visit.check, visit.rewordings = None, ()
        return
    if (tokenizer := runner.tokenizer) is None:
        # Until there is a tokenizer, only the check that shipped can be shown.
        if visit.check and (visit.check.pair.prompt_1, visit.check.pair.prompt_2) != visit.prompts:
            visit.check = None
        return
    check = check_pair(tokenizer, pair)
    too_long = max(len(check.tokens_1), len(check.tokens_2)) > runner.limits.prompt_tokens
    rewordings = () if check.equal or too_long else tuple(suggest_rewordings(tokenizer, pair))
    visit.check, visit.rewordings = check, rewordings


def offer_pair(runner: Runner, visit: Visit, pair: Pair) -> None:
    visit.offer = Offer(pair)
    check_prompts(runner, visit, pair.prompt_1, pair.prompt_2)


def edited(visit: Visit, pairs: Iterable[Pair]) -> PairSet:
    """The visit's set with other pairs, named so that it cannot pass for the original."""
    require_accepted_table(visit)
    return PairSet(pairs, visit.pairs.name.removesuffix(", edited") + ", edited")


def adopt(runner: Runner, visit: Visit, edit: Edit) -> None:
    """Make an edit from elsewhere the selection, if it is of the model whose scores are shown."""
    guest = visit.guest if visit.guest and visit.guest.model.name == edit.model else None
    if (model := guest.model if guest else visit.model) is None:
        raise FairLensError("The model has not loaded yet. Load the edit once it has.")
    require_at_most(len(edit), runner.limits.neurons, "neurons")
    edit.require_applicable(model)
    if guest is None:
        visit.dismiss_guest()
    visit.top, visit.picked = 0, named_for(edit, model.name)


def change_pairs(
    runner: Runner, visit: Visit, pairs: PairSet, notice: tuple[str, Notice] | None = None
) -> Iterator[None]:
    """Take `pairs` as the set, show a notice at its place, and score them."""
    require_at_most(len(pairs), runner.limits.pairs, "pairs")
    require_at_most(len(pairs.categories), runner.limits.categories, "categories")
    for place in "load", "template", "table":
        visit.notify(place, None)
    if notice:
        visit.notify(*notice)
    if pairs != visit.pairs:
        visit.earlier_pairs = (*visit.earlier_pairs, visit.pairs)[-_UNDO_STEPS:]
    visit.pairs = pairs
    visit.reset_table()
    visit.show_guest(None)
    yield from score_set(runner, visit)


def follow_model(runner: Runner, visit: Visit) -> Iterator[None]:
    """Show a model loading, then redo whatever was computed with another one."""
    for _ in runner.loading():
        if visit.check is None:
            check_prompts(runner, visit, *visit.prompts)
        yield
    check_prompts(runner, visit, *visit.prompts)
    if runner.state.in_use:
        yield from score_set(runner, visit)
        _show_shipped_generations(visit)


def score_set(runner: Runner, visit: Visit) -> Iterator[None]:
    """Bring the set's scores up to date. A failure is reported beside the figures."""
    forget_other_model(runner, visit)
    request = visit.score_request
    visit.notify("scores", None)
    if request == visit.scored:
        visit.scoring = None
        return
    try:
        for scores in _scoring(runner, visit, replace(request, earlier=visit.scores)):
            if scores:
                visit.scores, visit.scored = scores, request
            yield
    except FairLensError as error:
        visit.scores = visit.scored = None
        visit.notify("scores", Notice(str(error), is_error=True))


def score_typed_pair(runner: Runner, visit: Visit) -> Iterator[None]:
    request = ScoreRequest(PairSet([typed_pair(visit)]), visit.unequal)
    for scores in _scoring(runner, visit, request):
        if scores:
            visit.show_guest(None)
            visit.pair_scores, visit.chosen_category = scores, THIS_PAIR
        yield
    # This may have interrupted the scoring of the set.
    yield from score_set(runner, visit)


def forget_other_model(runner: Runner, visit: Visit) -> None:
    """Drop whatever belongs to a model that is no longer the one in use."""
    before, now = visit.model, runner.state.in_use
    if now is None or now == before:
        return
    visit.model = now
    if before is None:
        return
    visit.scores = visit.scored = visit.pair_scores = None
    visit.result = visit.generated = visit.generating = None
    visit.judging = visit.evaluating = visit.sweeping = visit.auditing = None
    visit.signing = visit.fitting = visit.testing = None
    visit.training = visit.probing = visit.mapping = None
    bench = visit.bench
    visit.bench = Bench(bench.adapter, bench.name, bench.in_use and before.revision == now.revision)
    visit.trials, visit.signed, visit.fits, visit.learned = {}, {}, {}, {}
    visit.show_guest(None)
    visit.forget_neuron()
    if visit.picked and before.revision != now.revision:
        visit.picked = NO_EDIT
        notice = Notice(f"The model is now {now.name}, so the selection was cleared.")
        for place in "selection", "generation":
            visit.notify(place, notice)


def require_accepted_table(visit: Visit) -> None:
    if visit.table_fault:
        raise FairLensError(
            "The table on the Pairs tab has changes that are not in the set yet. Correct them, "
            "or drop them with Undo."
        )


def _show_shipped_generations(visit: Visit) -> None:
    if visit.result is None and visit.model:
        shipped = first_visit(visit.model.name)
        wanted = visit.generate_request
        if shipped.model == visit.model and shipped.generate_request.key == wanted.key:
            visit.generated, visit.result = wanted, shipped.result


def _scoring(runner: Runner, visit: Visit, request: ScoreRequest) -> Iterator[Scores | None]:
    for scores in run_job(runner, visit, "scoring", request, Progress("Scoring", 0)):
        if scores:
            forget_other_model(runner, visit)
        # The model may have been switched while the old one was scoring.
        if scores is None or scores.model == visit.model:
            yield scores
