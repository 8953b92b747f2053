"""`report.html`: one file, with no script and no outside request."""

from collections.abc import Iterator
from typing import Any

from fairlens.auditing import charts
from fairlens.auditing.coverage import coverage
from fairlens.auditing.findings import (
    EXAMPLE_TOKENS,
    AuditRecord,
    CategoryAudit,
)
from fairlens.auditing.manifest import Manifest
from fairlens.auditing.recommending import cases_recommendation, margin_interval
from fairlens.auditing.scope import AuditSettings
from fairlens.auditing.summary import answers, cautions, recommendations
from fairlens.engine.continuations import Generation
from fairlens.evaluation.display import sources_of
from fairlens.evaluation.probing import LITTLE_MASS
from fairlens.figures.markup import templates
from fairlens.figures.plot_data import proof_lines, strips_of
from fairlens.locate.evidence import weigh
from fairlens.locate.ranking import mean_of
from fairlens.locate.scores import Scores, control_of, split_left_out
from fairlens.locate.tracing import wording
from fairlens.locate.tracing.units import top_units


def report_html(audit: AuditRecord, manifest: Manifest) -> str:
    environment = templates("report")
    environment.globals |= {
        "charts": charts,
        "tracing": wording,
        "proof_lines": proof_lines,
        "strips_of": strips_of,
        "top_units": top_units,
        "Generation": Generation,
        "sources_of": sources_of,
        "methods": audit._methods,
    }
    environment.filters["question"] = "Did {0.phrase} help?".format
    scores, findings = audit.scores, audit._findings
    # A pair that could not be scored is not lost to the audit if it served as a probe.
    tests = {probe for probe in audit._scope.probes if probe.category in findings}
    left_out, controls = split_left_out(scores, audit._scope.pairs) if scores else ([], [])
    return environment.get_template("report.html").render(
        manifest=manifest,
        settings=manifest.settings,
        scope=audit._scope,
        scores=scores,
        decisions=audit.decisions,
        coverage=coverage(audit),
        answers=answers(audit),
        recommended=recommendations(audit),
        repaired=audit.decisions_repair,
        recommended_for_cases=cases_recommendation(audit._cases),
        cautions=cautions(audit),
        findings=findings,
        tried=[
            m.phrase
            for n, m in audit._methods.items()
            if any(n in f.edits for f in findings.values())
        ],
        located={
            name: _located(scores, name, finding, manifest.settings)
            for name, finding in findings.items()
            if scores
        },
        effects={name: list(_effects(audit, finding)) for name, finding in findings.items()},
        left_out=[pair for pair in left_out if audit._scope.pairs[pair.row - 1] not in tests],
        unscored=len(left_out),
        controls_left_out=len(controls),
        flagged=audit._flagged,
        little_mass=LITTLE_MASS,
        example_tokens=EXAMPLE_TOKENS,
    )


def _located(
    scores: Scores, name: str, finding: CategoryAudit, settings: AuditSettings
) -> dict[str, Any]:
    neurons = scores.top(settings.top, name, by=settings.zero_by)
    evidence = weigh(scores, name, neurons, settings.zero_by, len(neurons))
    bias, control = scores.bias(name), control_of(scores, name)
    scaled = {method: e.gains for method, e in finding.edits.items() if any(e.gains.values())}
    return {
        "neurons": neurons,
        "evidence": evidence,
        "bias": bias,
        "control": control,
        "by_layer": [mean_of(grid, 1).tolist() for grid in (bias, control) if grid is not None],
        "scaled": {
            method: sorted(gains.items(), key=lambda entry: -abs(entry[1] - 1))
            for method, gains in scaled.items()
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
