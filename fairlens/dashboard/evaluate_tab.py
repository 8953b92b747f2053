"""The Evaluate tab: the selection before and after, on probes and benchmarks."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from fairlens.dashboard.audit_panel import add_audit_panel
from fairlens.dashboard.components import heading, render
from fairlens.dashboard.evaluation_form import add_evaluation_form, read_form, settings_of
from fairlens.dashboard.page import Page
from fairlens.dashboard.sweeps import add_sweep
from fairlens.dashboard.trials import add_trial_controls, add_verdict, form_inputs, run_trial
from fairlens.dashboard.visit import Visit
from fairlens.evaluation.display import rows_of, sources_of
from fairlens.jobs.runner import Runner
from fairlens.operations.evaluate import EvaluateRequest
from fairlens.storage.spreadsheets import Row


def add_evaluate_tab(page: Page, data_dir: Path | None) -> None:
    controls = add_evaluation_form(page, data_dir)
    heading("2", "Evaluate the edit", "The edit named in the header, before and after.")
    start = partial(_evaluate, page.runner, data_dir)
    add_trial_controls(page, "evaluating", "Evaluate", start, controls, _asked)
    add_verdict(page, "evaluating", "Finished work is kept, so a run that you stop resumes.")
    results = page.html(
        _draw_results,
        lambda visit: visit.trials.get("evaluating"),
        elem_id="results",
        elem_classes="optional",
    )
    page.table("results", _rows, results)
    add_sweep(page, controls, data_dir)
    add_audit_panel(page, controls, data_dir)


def _asked(visit: Visit) -> object:
    return form_inputs(visit, visit.form), visit.change.digest


def _evaluate(runner: Runner, data_dir: Path | None, visit: Visit, *form: Any) -> Iterator[None]:
    read_form(visit, *form)
    settings = settings_of(visit, visit.form, data_dir)
    yield from run_trial(
        runner, visit, "evaluating", _asked(visit), EvaluateRequest(settings, visit.change)
    )


def _rows(visit: Visit) -> list[Row]:
    return rows_of(trial.first) if (trial := visit.trials.get("evaluating")) else []


def _draw_results(visit: Visit) -> str:
    trial = visit.trials.get("evaluating")
    tasks = trial.first.tasks if trial else {}
    sources = sources_of(trial.first) if trial else {}
    return render("results", tasks=tasks, sources=sources, edited=trial and trial.first.edit)
