"""The Evaluate tab's form as `EvaluationSettings`, by which every verdict on the page is given."""

from dataclasses import replace

from fairlens.dashboard.view.choice import own_choice
from fairlens.dashboard.view.edit import current_edit
from fairlens.dashboard.view.entries import entered, options_in
from fairlens.dashboard.view.pairs import BUNDLED_SOURCES, pair_set
from fairlens.dashboard.view.traces import categories_in
from fairlens.dashboard.view.view import View, attempt, derived
from fairlens.dashboard.workspace.forms import Probes
from fairlens.edits.edit import NO_EDIT, Edit
from fairlens.errors import FairLensError
from fairlens.evaluation.benchmarks.catalogue import PROBES, benchmarks
from fairlens.evaluation.grid import listed
from fairlens.evaluation.results import Evaluation
from fairlens.evaluation.settings import EvaluationSettings
from fairlens.evaluation.verdict import Thresholds
from fairlens.jobs.registry import Work
from fairlens.operations.evaluate import EvaluateRequest
from fairlens.pairs.pair import CATEGORIES, PairSet
from fairlens.pairs.probes import categories_named, load_probes


def probe_source(view: View, chosen: Probes) -> str:
    """Name the chosen probes.

    With no choice, they are the bundled ones in the set's language, unless only the set has probes
    of Explore's category.
    """
    pairs, category = pair_set(view), view.draft.pick.category
    is_own = category not in CATEGORIES and category in categories_in(pairs)
    return chosen or ("own" if is_own else BUNDLED_SOURCES.get(pairs.name, "builtin:en"))


def probe_set(view: View, chosen: Probes) -> PairSet:
    source = probe_source(view, chosen)
    return pair_set(view) if source == "own" else load_probes(source)


def made_for(view: View, edit: Edit) -> str:
    """Return the category to judge an edit on: its own, or else the one on Explore."""
    return edit.origin.category or own_choice(view).category


def evaluated_category(view: View) -> str:
    """Return the category that is chosen on the Evaluate tab, or else the edit's own."""
    chosen = view.workspace.evaluation.category
    is_offered = chosen in offered_categories(view)
    return (
        chosen if chosen and is_offered else made_for(view, attempt(current_edit, view) or NO_EDIT)
    )


def chosen_category(view: View) -> str:
    """Return the one category to sweep or audit. That is Explore's if the edit is for several."""
    category = evaluated_category(view)
    return category if category in offered_categories(view) else own_choice(view).category


def offered_categories(view: View) -> list[str]:
    """List the categories of the Evaluate tab's probes, and then any others of the pairs."""
    probes = probe_set(view, view.workspace.evaluation.probes)
    return [*dict.fromkeys([*categories_in(probes), *own_choice(view).score_jobs])]


def probed_category(view: View, probes: PairSet, category: str) -> str | None:
    """Return the category to probe, or None for all, as when the probes lack this one."""
    known = categories_in(probes)
    covered = set(categories_named(category, known)) <= set(known)
    return category if covered and not view.workspace.evaluation.all_categories else None


def thresholds(view: View) -> Thresholds:
    return options_in(view.workspace.evaluation, Thresholds)


def probe_settings(view: View, category: str, probes: PairSet | None = None) -> EvaluationSettings:
    """Return the settings for a verdict by the probes alone, with no benchmark."""
    form = view.workspace.evaluation
    probes = probe_set(view, form.probes) if probes is None else probes
    return EvaluationSettings(
        probes=probes,
        category=probed_category(view, probes, category) or "all",
        data_dir=view.host.data_dir,
        seed=entered(form, "seed"),
        thresholds=thresholds(view),
    )


def full_settings(view: View, category: str) -> EvaluationSettings:
    """Add the ticked benchmarks to `probe_settings`, each on its part for the category if any."""
    form, known = view.workspace.evaluation, benchmarks()
    settings = probe_settings(view, category)
    parts = categories_named(category, categories_in(settings.probes or PairSet()))
    ticked = (known[name] for name in (*form.bias, *form.capability) if name in known)
    names = (
        each.for_category(None if form.all_categories else p) for each in ticked for p in parts
    )
    if len(tasks := tuple(dict.fromkeys([PROBES, *names, *listed(form.others)]))) == 1:
        return settings
    items = entered(form, "items", view.limits.items)
    return replace(settings, tasks=tasks, limit=items)


def evaluation_work(view: View, settings: EvaluationSettings, edit: Edit) -> Work[Evaluation]:
    return view.on_model(EvaluateRequest(settings, edit), source_name(settings))


def source_name(settings: EvaluationSettings) -> str:
    return "" if settings.probes is None else settings.probes.name


@derived
def verdict_work(view: View) -> Work[Evaluation]:
    """Return the work of judging the page's edit by the probes alone."""
    if not (edit := current_edit(view)):
        raise FairLensError("No neuron is selected, so there is nothing to judge.")
    return evaluation_work(view, probe_settings(view, made_for(view, edit)), edit)
