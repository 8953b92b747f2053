"""The end of the Evaluate tab: a whole audit, and the edited model as a checkpoint."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr
from gradio.components import Component

from fairlens.auditing.audit import Audit
from fairlens.auditing.folder import audit_files, zip_bytes
from fairlens.auditing.manifest import REPORT
from fairlens.auditing.scope import DEFAULT_LIMIT, DEFAULT_TOP, AuditSettings, scope_of
from fairlens.auditing.summary import answers, cautions
from fairlens.dashboard.components import caption, heading, render
from fairlens.dashboard.evaluation_form import read_form, settings_of
from fairlens.dashboard.held import Download, Notice, Trial
from fairlens.dashboard.page import Page
from fairlens.dashboard.running import run_job
from fairlens.dashboard.trials import add_trial_controls, form_inputs
from fairlens.dashboard.visit import THIS_PAIR, Visit
from fairlens.dashboard.work import require_accepted_table
from fairlens.errors import FairLensError
from fairlens.evaluation.grid import listed
from fairlens.evaluation.results import Evaluation
from fairlens.jobs.runner import Runner
from fairlens.operations.audit import NO_AUDITS, AuditRequest
from fairlens.operations.export import ExportRequest
from fairlens.pairs.pair import Pair, PairSet
from fairlens.progress import Progress


def add_audit_panel(page: Page, form: Sequence[Component], data_dir: Path | None) -> None:
    heading(
        "4",
        "Audit",
        f"Measure the model, zero the top {DEFAULT_TOP}, steer, and judge both, as a report that a "
        "colleague can replay.",
    )
    if page.runner.limits.public:
        caption(NO_AUDITS)
        return
    downloads = {
        "Download the report": lambda trial: Download(REPORT, audit_files(_of(trial))[REPORT]),
        "Download the whole audit": lambda trial: Download("audit.zip", zip_bytes(_of(trial))),
    }
    start = partial(_audit, page.runner, data_dir)
    add_trial_controls(page, "auditing", "Run the audit", start, form, _asked, downloads)
    summary = page.html(_draw, lambda visit: visit.trials.get("auditing"), elem_id="audit")
    page.on_action([summary], _use, place="auditing")

    heading("5", "Export", "The edit named in the header, in the weights of a standard checkpoint.")
    with gr.Row(elem_classes="bottom"):
        folder = gr.Textbox(
            label="A new folder on the machine that runs FairLens",
            placeholder="edited-model",
            max_lines=1,
        )
        save = page.show(
            partial(gr.Button, "Export the model"),
            lambda visit: {"interactive": not (visit.exporting or visit.weights_missing)},
        )
    page.notices("export")
    page.on([save.click], partial(_export, page.runner), [folder], place="export")


def _asked(visit: Visit) -> object:
    return form_inputs(visit, visit.form), _pairs(visit), visit.unequal


def _pairs(visit: Visit) -> PairSet:
    if visit.category == THIS_PAIR and visit.pair_scores and not visit.form.whole:
        [typed] = visit.pair_scores.used
        return PairSet([Pair(typed.prompt_1, typed.prompt_2, THIS_PAIR)], "a typed pair")
    return visit.pairs


def _audit(runner: Runner, data_dir: Path | None, visit: Visit, *values: Any) -> Iterator[None]:
    read_form(visit, *values)
    require_accepted_table(visit)
    form, asked = visit.form, _asked(visit)
    chosen = settings_of(visit, form, data_dir)
    settings = AuditSettings(
        unequal=visit.unequal,
        tasks=tuple(dict.fromkeys([*form.bias, *form.capability, *listed(form.others)])),
        data_dir=data_dir and data_dir.absolute(),
        limit=chosen.limit or DEFAULT_LIMIT,
        seed=chosen.seed,
        thresholds=chosen.thresholds,
    )
    category = None if form.whole else visit.category
    scope = scope_of(_pairs(visit), category, chosen.probes, settings, own_first=True)
    request = AuditRequest(scope)
    for audit in run_job(runner, visit, "auditing", request, Progress("Loading the tasks")):
        if audit and audit.model == runner.state.in_use:
            visit.trials = {**visit.trials, "auditing": Trial(asked, {}, audit)}
        yield


def _of(trial: Trial) -> Audit:
    assert trial.audit is not None
    return trial.audit


def _draw(visit: Visit) -> str:
    if (trial := visit.trials.get("auditing")) is None:
        return render("audit", answers=None)
    audit = _of(trial)
    sources = ", ".join(dict.fromkeys(audit._scope.sources.values())) or "none"
    notes = [f"Probes: {sources}.", *cautions(audit), *audit._scope.notes]
    return render("audit", answers=answers(audit), edits=list(audit.evaluations), notes=notes)


def _use(visit: Visit, action: str, number: str) -> None:
    if trial := visit.trials.get("auditing"):
        for evaluation in list(_of(trial).evaluations.values())[int(number) :][:1]:
            visit.use(evaluation.edit)


def _evaluation(visit: Visit) -> Evaluation | None:
    """The fullest of this page's evaluations of the present edit."""
    effect = visit.change.digest
    found = [
        evaluation
        for trial in visit.trials.values()
        for evaluation in (trial.audit or trial).evaluations.values()
        if evaluation.edit.digest == effect
    ]
    return max(found, key=lambda evaluation: len(evaluation.tasks), default=None)


def _export(runner: Runner, visit: Visit, folder: str | None) -> Iterator[None]:
    if not (folder := (folder or "").strip()):
        raise FairLensError("No folder is named. Type where the checkpoint should go.")
    request = ExportRequest(visit.change, Path(folder).expanduser().absolute(), _evaluation(visit))
    for written in run_job(runner, visit, "exporting", request, Progress("Exporting")):
        verdict = "quotes its verdict" if request.results else "has no verdict, as none was given"
        said = f"Wrote {written}. The model card {verdict}." if written else "Exporting…"
        visit.notify("export", Notice(said))
        yield
