"""Evaluating the model before and after the edit, on probes and the ticked benchmarks."""

from fairlens.dashboard.components.sections import Section
from fairlens.dashboard.components.wording import edit_name
from fairlens.dashboard.view.edit import current_edit
from fairlens.dashboard.view.effects import known_effect
from fairlens.dashboard.view.judging import (
    evaluated_category,
    evaluation_work,
    full_settings,
    made_for,
    offered_categories,
    probe_source,
    thresholds,
)
from fairlens.dashboard.view.view import View, attempt, derived
from fairlens.evaluation.benchmarks.catalogue import benchmarks
from fairlens.evaluation.display import rows_of, sources_of
from fairlens.evaluation.results import Evaluation, results_file_bytes
from fairlens.evaluation.settings import EvaluationSettings
from fairlens.jobs.registry import Work

section = Section("evaluate")

_BIAS = ("bbq", "esbbq", "crows_pairs_english", "stereoset", "winobias", "discrim_eval")


@derived
def _settings(view: View) -> EvaluationSettings:
    return full_settings(view, evaluated_category(view))


def _work(view: View) -> Work[Evaluation]:
    return evaluation_work(view, _settings(view), current_edit(view))


EVALUATING = section.launch(
    "evaluating", _work, lambda view: f"Evaluating “{edit_name(current_edit(view))}”"
)
section.table("results.csv")(lambda view: rows_of(EVALUATING.result(view)))
section.download("results.json", lambda view: results_file_bytes(EVALUATING.result(view)))


@section.panel("evaluation-form")
def _form(view: View) -> dict[str, object]:
    titles = {name: each.title for name, each in benchmarks().items()}
    return {
        "bias": {name: titles[name] for name in titles if name in _BIAS},
        "capability": {name: titles[name] for name in titles if name not in _BIAS},
        "source": probe_source(view, view.workspace.evaluation.probes),
        "local_data": view.host.data_dir is not None,
    }


@section.panel("evaluated")
def _evaluated(view: View) -> dict[str, object]:
    return {"categories": offered_categories(view), "category": evaluated_category(view)}


@section.panel("evaluating-verdict")
def _verdict(view: View) -> dict[str, object]:
    edit = current_edit(view)
    is_own = evaluated_category(view) == made_for(view, edit)
    return {
        "edit": edit,
        "estimate": attempt(known_effect, view) if edit and is_own else None,
        "limit": attempt(thresholds, view),
        "evaluating": EVALUATING.status(view),
        "evaluation": EVALUATING.outcome(view).result,
        "settings": attempt(_settings, view),
    }


@section.panel("results")
def _results(view: View) -> dict[str, object]:
    evaluation = EVALUATING.outcome(view).result
    return {"evaluation": evaluation, "sources": sources_of(evaluation) if evaluation else {}}
