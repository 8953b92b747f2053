"""What the Steer tab is asking about, and the results that it has for that."""

from functools import lru_cache

from fairlens.dashboard.evaluation_form import probe_set, whole_number
from fairlens.dashboard.visit import Visit
from fairlens.errors import FairLensError
from fairlens.locate.signed import SignedScores, shipped_signed, stereotype_probes
from fairlens.pairs.pair import Pair, PairSet
from fairlens.pairs.probes import probe_categories
from fairlens.repairs.steering.result import Steering, shipped_steering
from fairlens.repairs.steering.task import SteeringTask, steering_task

_task = lru_cache(16)(steering_task)


def probes(visit: Visit) -> PairSet:
    return probe_set(visit, visit.steer_form.probes)


def categories(visit: Visit) -> tuple[str, ...]:
    return probe_categories(probes(visit))


def category(visit: Visit) -> str | None:
    """The category chosen on any tab, or the first if these probes lack it."""
    known = categories(visit)
    return visit.chosen_category if visit.chosen_category in known else next(iter(known), None)


def companions(visit: Visit) -> list[str]:
    """The other categories that could be fitted together with it."""
    chosen = category(visit)
    return [each for each in categories(visit) if each != chosen]


def subject(visit: Visit) -> object:
    """Everything that the signed scores depend on."""
    return visit.model, probes(visit), visit.chosen_category


def fit_subject(visit: Visit) -> object:
    return subject(visit), visit.steer_form, visit.fits


def signed_probes(visit: Visit) -> tuple[Pair, ...]:
    return stereotype_probes(probes(visit), category(visit))


def task(visit: Visit) -> SteeringTask:
    form = visit.steer_form
    names = [category(visit) or "", *(each for each in companions(visit) if each in form.together)]
    neurons = whole_number(form.neurons, "Most neurons", "Steer")
    return _task(probes(visit), tuple(names), neurons, whole_number(form.seed, "Seed", "Steer"))


def signed(visit: Visit) -> SignedScores | None:
    """Those measured on this page, or else those that ship for the model in any precision."""
    try:
        chosen = signed_probes(visit)
    except FairLensError:
        return None
    if (found := visit.signed.get(chosen)) or visit.model is None:
        return found
    found = shipped_signed(visit.model.name, chosen)
    return found if found and found.model.revision == visit.model.revision else None


def steering(visit: Visit) -> Steering | None:
    """The edit fitted on this page, or else the one that ships for the model in any precision."""
    try:
        wanted = task(visit)
    except FairLensError:
        return None
    return visit.fits.get(wanted.digest) or shipped(visit, wanted)


def shipped(visit: Visit, wanted: SteeringTask) -> Steering | None:
    if visit.model is None or (found := shipped_steering(visit.model.name, wanted)) is None:
        return None
    return found[0] if found[1].revision == visit.model.revision else None
