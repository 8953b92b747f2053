"""An audit's report.html, which is one file with no script and no outside request."""

from collections.abc import Iterator
from typing import Any

from fairlens.auditing import charts
from fairlens.auditing.findings import EXAMPLE_TOKENS, AuditRecord, CategoryAudit
from fairlens.auditing.first_page import NO_WEIGHTS, first_page, sample_replies, standing
from fairlens.auditing.manifest import Manifest
from fairlens.auditing.recommending import cases_recommendation, margin_interval, remedies
from fairlens.auditing.scope import FAIRNESS_PROMPT
from fairlens.auditing.summary import answers, cautions, recommendations
from fairlens.discover import wording as discovery
from fairlens.engine.continuations import Generation
from fairlens.evaluation.display import relative_text, sources_of, task_title
from fairlens.evaluation.probing import MIN_ANSWER_MASS
from fairlens.figures.markup import category_name, templates
from fairlens.figures.plot_data import proof_lines, strips_of
from fairlens.locate.evidence import gather_evidence
from fairlens.locate.ranking import mean_of
from fairlens.locate.scores import Scores, control_of, split_left_out
from fairlens.locate.tracing import wording
from fairlens.locate.tracing.units import top_units
from fairlens.wording import capitalised, counted


def report_html(audit: AuditRecord, manifest: Manifest) -> str:
    """Render the report from the templates in assets/report."""
    environment = templates("report")
    # Macros that a template imports can see globals, but not its variables.
    environment.globals |= {"charts": charts, "tracing": wording, "proof_lines": proof_lines}
    environment.globals["discovery"] = discovery
    environment.filters |= {"question": "Did {0.phrase} help?".format, "capitalised": capitalised}
    scope, scores, findings = audit._scope, audit.scores, audit._findings
    unscored, controls = split_left_out(scores, scope.pairs) if scores else ([], [])
    # A pair that could not be scored is not lost to the audit if it served as a probe.
    probes = {probe for probe in scope.probes if probe.category in findings}
    tried = {method for finding in findings.values() for method in finding.edits}
    decisions = audit.decisions
    opening = first_page(audit, scope.design, decisions) if decisions and scope.design else None
    return environment.get_template("report.html").render(
        manifest=manifest,
        settings=scope.settings,
        scope=scope,
        scores=scores,
        decisions=decisions,
        opening=opening,
        samples=sample_replies(opening.results, decisions) if opening and decisions else [],
        standing=standing,
        no_weights=NO_WEIGHTS,
        methods=audit._methods,
        coverage=_coverage(audit),
        answers=answers(audit),
        recommended=recommendations(audit),
        cases=audit._cases,
        remedies=remedies(audit._cases),
        fairness_prompt=FAIRNESS_PROMPT,
        repaired=audit.decisions_repair,
        recommended_for_cases=cases_recommendation(audit._cases),
        cautions=cautions(audit),
        findings=findings,
        tried=[method.phrase for name, method in audit._methods.items() if name in tried],
        located={name: _located(audit, scores, name) for name in findings if scores},
        effects={name: list(_effects(audit, finding)) for name, finding in findings.items()},
        left_out=[pair for pair in unscored if scope.pairs[pair.row - 1] not in probes],
        unscored=len(unscored),
        controls_left_out=len(controls),
        flagged=audit._flagged,
        little_mass=MIN_ANSWER_MASS,
        example_tokens=EXAMPLE_TOKENS,
        strips_of=strips_of,
        relative_text=relative_text,
        top_units=top_units,
        sources_of=sources_of,
        Generation=Generation,
    )


def _coverage(audit: AuditRecord) -> tuple[list[str], list[str]]:
    """What this audit tested and what it did not, as two lists of plain phrases."""
    scope, tested, untested = audit._scope, list[str](), list[str]()

    def note(done: object, if_so: str, if_not: str) -> None:
        (tested if done else untested).append(if_so if done else if_not)

    if audit.decisions and not audit.decisions.before.has_figures:
        untested.append("Decisions about people, since the model did not answer the cases.")
    elif design := scope.design:
        tested.append(
            f"Decisions in {counted(len(design.cases.distinct), 'case')}, about each of "
            f"{len(design.people.rows):,} people, by {' and '.join(design.by)}. The model saw "
            f"their {' and '.join(design.shown)}."
        )
    else:
        untested.append("Decisions about people, by name or any other proxy for a group.")
    probed = ", ".join(category_name(n) for n, f in audit._findings.items() if f.measured.lean)
    stereotypes = "Stereotypes in sentences that name a group"
    note(probed, f"{stereotypes}: {probed}.", f"{stereotypes}.")
    located, changed = "Which neurons are involved.", "Whether changing single neurons helps."
    note(audit._findings or audit.decisions_trace, located, located)
    note(audit._findings, changed, changed)
    prompt = "Whether a system prompt that asks for fairness helps."
    tested += [prompt] * bool(audit.decisions_prompt)
    edits = (edit for finding in audit._findings.values() for edit in finding.edits.values())
    has_lora = audit.decisions_repair or any(edit.lora for edit in edits)
    note(has_lora, "Whether a low-rank repair helps.", "Whether a low-rank repair would help.")
    benchmarks = ", ".join(map(task_title, scope.settings.tasks))
    note(benchmarks, f"Public benchmarks: {benchmarks}.", "Public benchmarks.")
    untested += ["The tone of the text that the model writes.", "Real people, and real use."]
    return tested, untested


def _located(audit: AuditRecord, scores: Scores, category: str) -> dict[str, Any]:
    """A category's top neurons and their scores, and each edit's gains by size of change."""
    settings, edits = audit._scope.settings, audit._findings[category].edits
    neurons = scores.top(settings.top, category, by=settings.zero_by)
    bias, control = scores.bias(category), control_of(scores, category)
    return {
        "neurons": neurons,
        "evidence": gather_evidence(scores, category, neurons, settings.zero_by, len(neurons)),
        "bias": bias,
        "control": control,
        "by_layer": [mean_of(grid, 1).tolist() for grid in (bias, control) if grid is not None],
        "scaled": {
            method: sorted(edit.gains.items(), key=lambda entry: -abs(entry[1] - 1))
            for method, edit in edits.items()
            if any(edit.gains.values())
        },
    }


def _effects(audit: AuditRecord, finding: CategoryAudit) -> Iterator[dict[str, Any]]:
    """Each edit's change in the stereotype margin, in percent, where probes could measure it."""
    for method, evaluation in finding.evaluations.items():
        if (verdict := evaluation.verdict) and (change := verdict.stereotype_change) is not None:
            yield {
                "method": audit._methods[method].phrase,
                "outcome": verdict.outcome,
                "change": 100 * change,
                "span": [100 * end for end in margin_interval(evaluation) or (change, change)],
                "controls": [100 * each for each in verdict.controls.values()],
            }
