"""Each method's effect and damage, on the probes' tune part. The test part is for the verdict."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from fairlens.dashboard.repair.methods import available_edits
from fairlens.dashboard.view.effects import first_estimate, unless_paused
from fairlens.dashboard.view.judging import probe_set
from fairlens.dashboard.view.steering import steered_category, steering_probes
from fairlens.dashboard.view.traces import categories_in
from fairlens.dashboard.view.view import View, derived
from fairlens.edits.origin import TopNeurons
from fairlens.evaluation.effect import Effect, EstimateProbes, practice
from fairlens.jobs.registry import JobStatus
from fairlens.operations.effect import EffectRequest
from fairlens.pairs.pair import PairSet, pair_hash
from fairlens.pairs.probes import language_of
from fairlens.progress import Progress

_language = lru_cache(maxsize=16)(language_of)


class EstimateData(NamedTuple):
    """The probes that all the methods are measured on, and the name of the set they are from.

    `scored` says that their prompts are among those that ranked the neurons to zero.
    """

    practice: EstimateProbes
    source: str
    scored: bool = False


@derived
def estimate_data(view: View) -> EstimateData:
    """Choose probes that no fit has seen. Pairs with no tune part borrow the bundled one."""
    category, own = steered_category(view), steering_probes(view)
    ranked, fitted = set[str](), set[str]()
    for origin in (edit.origin for edit in available_edits(view).values()):
        (ranked if isinstance(origin.method, TopNeurons) else fitted).update(origin.pair_hashes)
    language = _language(own) if own else "en"
    bundled = probe_set(view, "builtin:es" if language == "es" else "builtin:en")
    for probes in (each for each in (own, bundled) if category in categories_in(each)):
        found = practice(probes, category, fitted)
        if any(probe.role != "keep" for probe in found.probes):
            hashes = (pair_hash(probe.prompt_1, probe.prompt_2) for probe in found.probes)
            return EstimateData(found, probes.name, not ranked.isdisjoint(hashes))
    return EstimateData(EstimateProbes(PairSet(), language), "")


@derived
def estimates(view: View) -> dict[str, JobStatus[Effect]]:
    """Follow each method's effect. All get a first estimate, and are then refined one at a time."""
    requests = {
        m: EffectRequest(edit, estimate_data(view).practice)
        for m, edit in available_edits(view).items()
    }
    found = {method: first_estimate(view, request) for method, request in requests.items()}
    for method, first in found.items():
        if first.result and first.result.rough:
            refined: JobStatus[Effect] = JobStatus(progress=Progress("Waiting to be refined"))
            if not any(each.progress for each in found.values()):
                refined = unless_paused(view, view.on_model(requests[method]))
            found[method] = replace(refined, unfinished=first.result)
    return found
