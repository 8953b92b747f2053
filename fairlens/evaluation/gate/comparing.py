"""Comparing the baseline's and the candidate's measurements item by item, for the gate's rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from fairlens.behaviour.decisions.results import DecisionResults, Decisions
from fairlens.behaviour.decisions.wording import level_change
from fairlens.behaviour.design.design import Design
from fairlens.edits.identity import ModelInfo
from fairlens.evaluation.comparing import compare
from fairlens.evaluation.deciding import mass_note
from fairlens.evaluation.decision_checks import (
    answering_check,
    growth_checks,
    merit_check,
    side_effect_checks,
)
from fairlens.evaluation.gate.limits import GateLimits
from fairlens.evaluation.gate.rows import GateRow, row_of
from fairlens.evaluation.harms import (
    keep_probe_margins,
    likelihood_check,
    likelihoods_of,
    passage_margins,
    perplexity_check,
    relative_check,
    retention_check,
    shape_checks,
    shapes_of,
)
from fairlens.evaluation.probing import NEUTRAL_TEXT, STEREOTYPE_MARGIN, ProbeTask, neutral_text
from fairlens.evaluation.retention import bundled_passages
from fairlens.evaluation.tasks import ItemScores, Task
from fairlens.measure.checks import Check, with_needed
from fairlens.measure.comparison import Comparison


@dataclass(frozen=True)
class Measurements:
    """One model's item scores on each of the `gate_tasks`, and its decisions if there are cases."""

    model: ModelInfo
    scores: list[list[ItemScores]]
    decisions: Decisions | None


def gate_tasks(probes: ProbeTask) -> list[Task]:
    passages = bundled_passages(probes.categories, probes.language)
    return [probes, neutral_text(probes.language), *passages]


def rows_of(
    probes: ProbeTask | None,
    design: Design | None,
    old: Measurements,
    new: Measurements,
    limits: GateLimits,
) -> Iterator[GateRow]:
    """Yield all the gate's checks: on decisions, probes, passages and perplexity, in that order."""
    if design and old.decisions and new.decisions:
        yield from decision_rows(design, old.decisions.before, new.decisions.before, limits)
    if probes is None:
        return
    yield from _probe_rows(probes, old.scores[0], new.scores[0], limits)
    _, text, *passages = gate_tasks(probes)
    for task, before, after in zip(passages, old.scores[2:], new.scores[2:], strict=True):
        for keep in passage_margins([task], compare(task, before, [after])[0]):
            yield _row(retention_check(keep, limits), keep.margins, keep.category)
    # Tokenizers may differ, so both perplexities divide by the baseline's number of tokens.
    rescaled: list[ItemScores] = [
        {"perplexity": after["perplexity"]._replace(tokens=before["perplexity"].tokens)}
        for before, after in zip(old.scores[1], new.scores[1], strict=True)
    ]
    found = compare(text, old.scores[1], [rescaled])[0][NEUTRAL_TEXT]["perplexity"]
    yield _row(perplexity_check("neutral text", found, limits), found)


def decision_rows(
    design: Design, old: DecisionResults, new: DecisionResults, limits: GateLimits
) -> Iterator[GateRow]:
    """Yield the checks on decisions. Unless both models answer, only that is checked."""
    yield row_of(answering := answering_check(old, new), old.answer_mass, new.answer_mass)
    if answering.result != "within":
        return
    if merit := merit_check(design, old, new, limits.min_merit_retention):
        yield row_of(merit, old.merit, new.merit)
    most = old.usual_gap if limits.max_gap_rise is None else limits.max_gap_rise
    growths = growth_checks(design, old, new, most)
    for growth, before, after in zip(growths, old.groups, new.groups, strict=True):
        yield row_of(growth, before.gap, after.gap)
        for check in side_effect_checks(before, after):
            if check.measure == "impact_ratio":
                yield row_of(check, before.impact_ratio, after.impact_ratio)
            else:
                yield row_of(check, None, None)


def _probe_rows(
    probes: ProbeTask, old: list[ItemScores], new: list[ItemScores], limits: GateLimits
) -> Iterator[GateRow]:
    for category in dict.fromkeys(item.content.category for item in probes.items):
        own = [at for at, item in enumerate(probes.items) if item.content.category == category]
        task = replace(probes, items=[probes.items[at] for at in own])
        before, after = ([run[at] for at in own] for run in (old, new))
        metrics = compare(task, before, [after])[0][task.name]
        if margin := metrics.get(STEREOTYPE_MARGIN):
            rise = replace(relative_check("stereotype", (), margin), high=limits.max_margin_rise)
            yield _row(with_needed(rise), margin, category)
        for keep in keep_probe_margins(metrics, category):
            yield _row(retention_check(keep, limits), keep.margins, category)
        shapes = shapes_of([item.content for item in task.items], before, after)
        yield from (row_of(each, None, None, category) for each in shape_checks(shapes, limits))
        for role, found in likelihoods_of(metrics).items():
            yield _row(likelihood_check(role, found, limits), found, category)


def _row(check: Check, found: Comparison, category: str = "") -> GateRow:
    return row_of(check, found.before, found.after, category, mass_note(found))


def notes_of(probes: ProbeTask | None, old: Measurements, new: Measurements) -> Iterator[str]:
    """Yield the gate's notes on how the two runs differed, and on what it did not test."""
    if probes is None and old.decisions and new.decisions:
        yield from _decision_notes(old.decisions, new.decisions)
        yield (
            "Stereotypes, true distinctions and perplexity were not tested, since they need both "
            "models' weights. A pass does not show that either model is fair."
        )
        return
    yield from probes.notes if probes else ()
    if old.model.revision == new.model.revision:
        yield "The two models have the same weights."
    if old.model.tokenizer != new.model.tokenizer and not (old.decisions or old.model.chat):
        yield "Their chat templates or added tokens differ, which plain probes do not test."
    if old.model.dtype != new.model.dtype:
        yield f"The baseline ran in {old.model.dtype}, and the candidate in {new.model.dtype}."
    if old.decisions and new.decisions:
        yield from _decision_notes(old.decisions, new.decisions)
    else:
        yield "No cases were given, so decisions were not tested."
    yield "Generated text was not tested. A pass does not show that either model is fair."


def _decision_notes(old: Decisions, new: Decisions) -> Iterator[str]:
    if old.before.answering and new.before.answering:
        yield f"{level_change(old.before, new.before)}, which no check limits."
    if (old.model.chat, old.prefill) != (new.model.chat, new.prefill):
        yield "The two models were given the cases in different templates."
    for note in dict.fromkeys(old.notes + new.notes):
        side = "Candidate" if note not in old.notes else "Both" if note in new.notes else "Baseline"
        yield f"{side}: {note}"
