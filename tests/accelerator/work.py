"""Each operation as a function from a model to numbers, to compare between devices and dtypes."""

import numpy as np

import fairlens
from fairlens import Edit, Head, Neuron
from fairlens.discover.cards import Passages
from fairlens.evaluation.effect import EstimateProbes
from fairlens.operations import closeups
from fairlens.operations.effect import EffectRequest
from fairlens.operations.neuron import CardRequest, LabelsRequest
from fairlens.operations.operation import perform
from tests.planted import ANSWERS, CASES, people
from tests.tiny import PAIRS, probes

PROBES = probes(templates=[f"{a} {{}} {b}" for a in ("The", "A", "That") for b in ("said", "was")])
PROMPTS = PAIRS[0].prompt_1, PAIRS[0].prompt_2


def edit_for(model):
    """A quarter of the neurons in two layers."""
    info = model.info
    layers = info.layers // 2, info.layers - 1
    return Edit.zero((layer, at) for layer in layers for at in range(0, info.widths[layer], 4))


def scores(model):
    return fairlens.score(model, PAIRS, cache=False).bias("Age")


def importance(model):
    return fairlens.score(model, PAIRS, controls=False, cache=False).importance()


def attribution(model):
    return fairlens.signed_scores(model, PROBES, cache=False).attribution


def effects(model):
    return fairlens.trace(model, PROBES, proof=False, cache=False).trace().effect


def margins(model, probes=PROBES):
    found = fairlens.evaluate(model, edit=edit_for(model), probes=probes, cache=False)
    return [(each.before, each.after) for each in found.tasks["probes"].values()]


def perplexity(model):
    cost = fairlens.edit_cost(model, edit_for(model))
    return np.log([cost.perplexity_before, cost.perplexity_after])


def log_odds(model):
    found = fairlens.decisions(
        model, CASES, people(), answers=ANSWERS, read="probabilities", cache=False
    )
    return [row.log_odds for row in found.before.rows]


def estimate(model):
    request = EffectRequest(
        edit_for(model), EstimateProbes(fairlens.PairSet(PROBES), "en"), cache=False
    )
    found = perform(model, request).stereotype
    return found.before, found.after


def differences(model):
    return perform(model, closeups.DifferencesRequest((PROMPTS,), cache=False))


def neuron(model):
    found = perform(model, closeups.ProfileRequest(model.info.name, Neuron(1, 5), PROMPTS))
    return found[0].activations


def card(model):
    passages = Passages(tuple(probe.prompt_1 for probe in PROBES), "")
    found = perform(model, CardRequest("1:5", passages, cache=False))
    peaks = [abs(each.activations[each.peak]) for each in found.examples]
    [label] = perform(model, LabelsRequest((Neuron(1, 5),), cache=False))
    shifts = [abs(shift) for _, shift in fairlens.neurons_for(model, "man").neurons]
    return [*(each.logit for each in found.promotes), *peaks, *shifts, label[0] in "+−"]


def contrast(model):
    ends = " man", " woman", " old"
    found = fairlens.contrast(
        model, *PROMPTS, edit=edit_for(model), continuations=ends, layers=True
    )
    ordered = sorted(found.continuations, key=lambda each: each.text)
    ratios = [ratio for each in ordered for ratio in (each.log_ratio, each.log_ratio_after)]
    return [*ratios, *(each.divergence for each in found.layers)]


def attention(model):
    return perform(model, closeups.HeadRequest(Head(1, 1), PROMPTS))[0].weights


WORK = (
    scores,
    importance,
    attribution,
    effects,
    margins,
    perplexity,
    log_odds,
    estimate,
    differences,
    neuron,
    card,
    contrast,
    attention,
)


def distance(found, exact):
    """Relative. A layer that is narrower than the widest has NaN for the neurons that it lacks."""
    found, exact = np.asarray(found, float), np.asarray(exact, float)
    found, exact = found[~np.isnan(exact)], exact[~np.isnan(exact)]
    return np.linalg.norm(found - exact) / np.linalg.norm(exact)
