"""What follows the selection: a first estimate of its effect, the four texts, and the rest."""

from dataclasses import replace

from fairlens.dashboard.view.edit import current_edit
from fairlens.dashboard.view.judging import made_for, probe_set, probed_category
from fairlens.dashboard.view.pairs import usable_pair
from fairlens.dashboard.view.traces import categories_in
from fairlens.dashboard.view.view import Result, View, attempt, derived
from fairlens.edits.edit import NO_EDIT
from fairlens.errors import FairLensError
from fairlens.evaluation.effect import Effect, PracticeProbes, practice
from fairlens.jobs.registry import JobStatus, Work
from fairlens.operations.effect import EffectRequest
from fairlens.operations.generate import BeforeAfter, GenerateRequest
from fairlens.pairs.pair import PairSet
from fairlens.progress import Progress


def effect_probes(view: View) -> tuple[PairSet, str | None]:
    """The probes, and the category among them, or None for all."""
    probes = probe_set(view, view.workspace.evaluation.probes)
    if not categories_in(probes):
        raise FairLensError("Your pairs have no continuations. Choose other probes on Evaluate.")
    return probes, probed_category(view, probes, made_for(view, current_edit(view)))


@derived
def effect(view: View) -> JobStatus[Effect]:
    """Its unfinished result is the first estimate."""
    first = _first_estimate(view) if current_edit(view) else JobStatus()
    if first.progress or first.error or view.metered:
        return first
    if first.result is None or not first.result.rough:
        # With the unedited model's half in the cache, the next first estimate takes half the time.
        unless_paused(view, view.on_model(EffectRequest(NO_EDIT, _practice(view).roughly())))
        return first
    if (written := attempt(texts, view)) and written.progress:
        return JobStatus(unfinished=first.result, progress=Progress("Refining after the texts"))
    rest = unless_paused(view, view.on_model(EffectRequest(current_edit(view), _practice(view))))
    return replace(rest, unfinished=first.result)


@derived
def texts(view: View) -> JobStatus[BeforeAfter]:
    form, pair, edit = view.workspace.explore, usable_pair(view), current_edit(view)
    prompts = pair.prompt_1, pair.prompt_2
    request = GenerateRequest(prompts, edit, form.new_tokens, form.penalty, with_cost=False)
    return unless_paused(view, view.on_model(request))


@derived
def _first_estimate(view: View) -> JobStatus[Effect]:
    return first_estimate(view, EffectRequest(current_edit(view), _practice(view)))


def first_estimate(view: View, request: EffectRequest) -> JobStatus[Effect]:
    """Or the whole effect, if that is known, or if a second start would be charged for."""
    if view.metered:
        return unless_paused(view, view.on_model(request))
    if (whole := view.stored(view.on_model(request))).result is not None:
        return whole
    return unless_paused(view, view.on_model(replace(request, practice=request.practice.roughly())))


@derived
def _practice(view: View) -> PracticeProbes:
    return practice(*effect_probes(view), current_edit(view).origin.pair_hashes)


def unless_paused(view: View, work: Work[Result]) -> JobStatus[Result]:
    return view.follow(work) if view.workspace.explore.follows else view.stored(work)
