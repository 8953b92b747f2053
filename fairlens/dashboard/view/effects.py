"""The work that follows the selection by itself: the edit's effect, and the four texts.

An effect comes in two stages: a rough first estimate from a few probes, and then a refined one.
"""

from dataclasses import replace

from fairlens.dashboard.view.edit import current_edit
from fairlens.dashboard.view.judging import made_for, probe_set, probed_category
from fairlens.dashboard.view.pairs import usable_pair
from fairlens.dashboard.view.traces import categories_in
from fairlens.dashboard.view.view import Result, View, derived
from fairlens.edits.edit import NO_EDIT
from fairlens.errors import FairLensError
from fairlens.evaluation.effect import Effect, EstimateProbes, practice
from fairlens.jobs.registry import JobStatus, Work
from fairlens.operations.effect import EffectRequest
from fairlens.operations.generate import BeforeAfter, GenerateRequest
from fairlens.pairs.pair import PairSet


def effect_probes(view: View) -> tuple[PairSet, str | None]:
    """Return the probes to estimate the effect on, and their category, or None for all."""
    probes = probe_set(view, view.workspace.evaluation.probes)
    if not categories_in(probes):
        raise FairLensError("Your pairs have no continuations. Choose other probes on Evaluate.")
    return probes, probed_category(view, probes, made_for(view, current_edit(view)))


@derived
def effect(view: View) -> JobStatus[Effect]:
    """Follow the edit's effect. Until it has been refined, `unfinished` is the first estimate."""
    first = _first_estimate(view) if current_edit(view) else JobStatus()
    if first.progress or first.error or view.metered:
        return first
    if first.result is None or not first.result.rough:
        # With the unedited model's half in the cache, the next first estimate takes half the time.
        unless_paused(view, view.on_model(EffectRequest(NO_EDIT, _practice(view).roughly())))
        return first
    refined = unless_paused(view, view.on_model(EffectRequest(current_edit(view), _practice(view))))
    return replace(refined, unfinished=first.result)


def known_effect(view: View) -> Effect | None:
    """Return the edit's refined effect, if it is known. It starts no work."""
    return view.stored(view.on_model(EffectRequest(current_edit(view), _practice(view)))).result


@derived
def texts(view: View) -> JobStatus[BeforeAfter]:
    """Follow the continuations of the typed pair, before and after the edit."""
    form, pair, edit = view.workspace.explore, usable_pair(view), current_edit(view)
    prompts = pair.prompt_1, pair.prompt_2
    request = GenerateRequest(prompts, edit, form.new_tokens, form.penalty, with_cost=False)
    return unless_paused(view, view.on_model(request))


@derived
def _first_estimate(view: View) -> JobStatus[Effect]:
    return first_estimate(view, EffectRequest(current_edit(view), _practice(view)))


def first_estimate(view: View, request: EffectRequest) -> JobStatus[Effect]:
    """Follow a rough effect, or the whole one if it is known or a second start would be charged."""
    if view.metered:
        return unless_paused(view, view.on_model(request))
    if (whole := view.stored(view.on_model(request))).result is not None:
        return whole
    return unless_paused(view, view.on_model(replace(request, data=request.data.roughly())))


@derived
def _practice(view: View) -> EstimateProbes:
    return practice(*effect_probes(view), current_edit(view).origin.pair_hashes)


def unless_paused(view: View, work: Work[Result]) -> JobStatus[Result]:
    """Follow the work, or only look it up if the person has pressed Pause."""
    return view.follow(work) if view.workspace.explore.follows else view.stored(work)
