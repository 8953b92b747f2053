"""Two models' measurements, compared item by item."""

from collections.abc import Iterator
from dataclasses import dataclass

from fairlens.behaviour.decisions.design import Design
from fairlens.behaviour.decisions.results import Decisions
from fairlens.edits.identity import ModelInfo
from fairlens.evaluation.benchmarks.catalogue import PROBES, snake_case
from fairlens.evaluation.comparing import compare
from fairlens.evaluation.gate.checks import (
    Check,
    GateLimits,
    decision_checks,
    likelihood_check,
    relative_check,
    shape_check,
)
from fairlens.evaluation.keeping import likelihoods_of, shapes_of
from fairlens.evaluation.probing import (
    KEEP_MARGIN,
    NEUTRAL_TEXT,
    STEREOTYPE_MARGIN,
    ProbeTask,
    neutral_text,
)
from fairlens.evaluation.tasks import Marks


@dataclass(frozen=True)
class Measurements:
    """One model's marks on the probes and on the neutral text, and any decisions."""

    model: ModelInfo
    probes: list[Marks]
    text: list[Marks]
    decisions: Decisions | None


def checks_of(
    probes: ProbeTask,
    design: Design | None,
    old: Measurements,
    new: Measurements,
    limits: GateLimits,
) -> Iterator[Check]:
    if design and old.decisions and new.decisions:
        yield from decision_checks(design, old.decisions.before, new.decisions.before, limits)
    [table] = compare(probes, old.probes, [new.probes])
    for category in dict.fromkeys(item.content.category for item in probes.items):
        metrics = table.get(f"{PROBES}_{snake_case(category)}", table[probes.name])
        if margin := metrics.get(STEREOTYPE_MARGIN):
            yield relative_check(f"Stereotype margin: {category}", margin, limits.max_margin_rise)
        if keep := metrics.get(KEEP_MARGIN):
            yield relative_check(f"Keep margin: {category}", keep, 1 - limits.min_keep_retention)
        own = [at for at, item in enumerate(probes.items) if item.content.category == category]
        was, now = ([each.probes[at] for at in own] for each in (old, new))
        if shapes := shapes_of([probes.items[at].content for at in own], was, now):
            yield shape_check(f"Weakest shape: {category}", shapes, limits.min_keep_retention)
        for role, found in likelihoods_of(metrics).items():
            name = f"Log-probability, {role} probes: {category}"
            yield likelihood_check(name, found, limits.min_likelihood_retention)
    # Tokenizers may differ, so both perplexities are for each of the baseline's tokens.
    text: list[Marks] = [
        {"perplexity": after["perplexity"]._replace(tokens=before["perplexity"].tokens)}
        for before, after in zip(old.text, new.text, strict=True)
    ]
    [table] = compare(neutral_text(probes.language), old.text, [text])
    yield relative_check(
        "Perplexity", table[NEUTRAL_TEXT]["perplexity"], limits.max_perplexity_rise
    )


def notes_of(probes: ProbeTask, old: Measurements, new: Measurements) -> Iterator[str]:
    yield from probes.notes
    if old.model.revision == new.model.revision:
        yield "The two models have the same weights."
    if old.model.tokenizer != new.model.tokenizer and not (old.decisions or old.model.chat):
        yield "Their chat templates or added tokens differ, which plain probes do not test."
    if old.model.dtype != new.model.dtype:
        yield f"The baseline ran in {old.model.dtype}, and the candidate in {new.model.dtype}."
    if not (old.decisions and new.decisions):
        yield "No cases were given, so decisions were not tested."
    else:
        was, now = old.decisions, new.decisions
        if was.before.answering and now.before.answering:
            rates = f"from {was.before.rate:.0%} to {now.before.rate:.0%}"
            yield f"The rate of all decisions went {rates}, which no check limits."
        if (was.model.chat, was.prefill) != (now.model.chat, now.prefill):
            yield "The two models were given the cases in different templates."
        for note in dict.fromkeys(was.notes + now.notes):
            whose = (
                "Candidate"
                if note not in was.notes
                else "Both"
                if note in now.notes
                else "Baseline"
            )
            yield f"{whose}: {note}"
    yield "Generated text was not tested. A pass does not show that either model is fair."
