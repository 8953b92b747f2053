"""The selected neurons: a workspace's `NeuronPick`, resolved against the scores it picks from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from fairlens.dashboard.view.pairs import pair_set
from fairlens.dashboard.view.scores import pair_score_job, score_set, scores_of, set_score_job
from fairlens.dashboard.view.traces import known_trace, scores_with_trace, task_for, trace_job
from fairlens.dashboard.view.view import NotYetError, View, attempt, derived, refusal, result_of
from fairlens.dashboard.workspace.record import (
    THIS_PAIR,
    ComparedScores,
    NeuronPick,
    PickBy,
    Workspace,
)
from fairlens.edits.edit import NO_EDIT, Edit, bound_to_model
from fairlens.edits.identity import ModelInfo
from fairlens.edits.neurons import Neuron, parse_neurons, require_within
from fairlens.edits.origin import Origin, Selection
from fairlens.jobs.limits import require_at_most
from fairlens.jobs.registry import JobStatus
from fairlens.locate.effects import Trace, selective_effect
from fairlens.locate.ranking import Grid
from fairlens.locate.record import MAIN_SITE, Site, sites_of
from fairlens.locate.scores import CAUSAL, Scores, control_of, trace_in

_GUEST_PICK = "draft.guest.pick"


@dataclass(frozen=True)
class NeuronChoice:
    """A pick of neurons together with its scores. What needs those raises until they arrive.

    Attributes:
        path: Where the workspace has the pick: in its draft, or in its guest.
        score_jobs: For each category on offer, the status of the job that scores it.
    """

    view: View
    path: str
    pick: NeuronPick
    score_jobs: Mapping[str, JobStatus[Scores]]

    @property
    def category(self) -> str:
        """The chosen category, or the first one if the pairs lack that."""
        chosen = self.pick.category
        return chosen if chosen in self.score_jobs else next(iter(self.score_jobs), chosen)

    @property
    def scores(self) -> Scores:
        return scores_of(self.score_jobs.get(self.category, JobStatus()))

    @property
    def scored(self) -> dict[str, Scores]:
        """The scores that have arrived, by category."""
        return {name: each.result for name, each in self.score_jobs.items() if each.result}

    @property
    def site(self) -> Site:
        """The chosen site of a neuron, or the main one if the model lacks that."""
        return self.pick.site if self.pick.site in sites_of(self.scores.model) else MAIN_SITE

    def of(self, category: str) -> "NeuronChoice":
        """Return this choice in another category, or raise if the pairs lack that."""
        if category not in self.score_jobs:
            raise NotYetError("Your pairs do not have this category, so it has no top to zero.")
        return replace(self, pick=self.pick.but(category=category))

    def parse(self, typed: str) -> list[Neuron]:
        return parse_neurons(typed, self.scores.model)

    @property
    def control(self) -> Grid | None:
        """The BiasScores of the category's control pairs, which exist only at the main site."""
        control = control_of(self.scores, self.category)
        return control if self.site == MAIN_SITE else None

    @property
    def rankings(self) -> list[str]:
        """The rankings that these scores can give."""
        given = {"fairness": self.scores.has_importance, "specificity": self.control is not None}
        if self.site == MAIN_SITE:
            given |= self._causal_rankings
        return ["bias", *(name for name in given if given[name])]

    @property
    def ranking(self) -> PickBy:
        """The chosen ranking, or BiasScore if the scores cannot give that."""
        return self.pick.ranking if self.pick.ranking in self.rankings else "bias"

    @property
    def is_guest(self) -> bool:
        return self.path == _GUEST_PICK

    @property
    def trace_job(self) -> JobStatus[Trace]:
        """The status of the category's trace. A guest has only the one that came in its file."""
        if not self.is_guest:
            return trace_job(self.view, self.category)
        if trace := trace_in(self.scores, self.category):
            return JobStatus(trace)
        raise NotYetError("These scores say what responds. They came without a trace of causes.")

    @property
    def trace(self) -> Trace:
        return result_of(self.trace_job, "Tracing…")

    @property
    def traces(self) -> dict[str, Trace]:
        """The traces that are known without any work, by category."""
        return {name: trace for name in self.score_jobs if (trace := self._known_trace(name))}

    def scores_for(self, *rankings: str) -> Scores:
        """Return the scores, with the category's trace added if one of the rankings needs it."""
        needed = any(ranking in CAUSAL for ranking in rankings)
        return scores_with_trace(self.scores, self.category, self.trace) if needed else self.scores

    @cached_property
    def edit(self) -> Edit:
        """The neurons with their gains. If their file names no category, it is the one on show."""
        pick = self.pick
        if pick.top:
            return Edit.zero(self._top())
        if pick.edit is None:
            return NO_EDIT
        edit = self.view.blobs.edit(pick.edit)
        return edit.with_origin(category=edit.origin.category or self.category)

    @cached_property
    def neurons(self) -> tuple[Neuron, ...]:
        """The edit's neurons. Raises unless they belong to the model that the scores are of."""
        require_usable(self.edit, self.scores.model)
        return tuple(self.edit.gains)

    def with_pick(self, **changes: object) -> Workspace:
        """Return the workspace with changes to this pick."""
        return self.view.workspace.with_field(self.path, self.pick.but(**changes))

    def with_edit(self, edit: Edit) -> Workspace:
        """Return the workspace with the neurons and gains of `edit` in place of the pick's."""
        require_at_most(edit.neuron_count, self.view.limits.neurons, "neurons")
        if not edit.neuron_count:
            return self.with_pick(top=0, edit=None)
        named = edit if edit.model else bound_to_model(edit, self.view.state.name)
        # Without a category of its own, the edit would be judged on whichever is chosen later.
        named = named.with_origin(category=named.origin.category or self.category)
        return self.with_pick(top=0, edit=self.view.blobs.store_edit(named))

    def with_neurons(
        self, neurons: Iterable[Neuron], shown: Sequence[str] = (), category: str | None = None
    ) -> Workspace:
        """Return the workspace with these neurons selected by hand.

        New ones are zeroed, and those that stay keep their gains. The edit keeps its category if
        neurons are only added or only removed. It records all pairs whose results were on show, so
        that no verdict uses them. `shown` has the hashes of any beyond the category's own.
        """
        picked, model = tuple(dict.fromkeys(neurons)), self.scores.model
        require_at_most(len(picked), self.view.limits.neurons, "neurons")
        require_within(picked, model)
        earlier = self.edit if self._usable else NO_EDIT
        if picked == tuple(earlier.gains):
            return self.view.workspace if self._usable else self.with_edit(NO_EDIT)
        ranked = self.scores.top(1, self.category).origin
        if self.ranking in CAUSAL or self.view.workspace.explore.lens == "causes":
            trace = self._known_trace(self.category)
            shown = (*shown, *(trace.pair_hashes if trace else ()))
        gains, hashes, is_traced = earlier.gains, (*ranked.pair_hashes, *shown), ranked.traced
        origin = Origin(model.name, model.revision or None, category=category or self.category)
        if staying := gains.keys() & set(picked):
            hashes = earlier.origin.pair_hashes + hashes
            is_traced = is_traced and earlier.origin.traced
            if staying in (gains.keys(), set(picked)):
                origin = replace(origin, category=earlier.origin.category)
            if any(gains[neuron] for neuron in staying):
                origin = earlier.origin.changed_by_hand()
        origin = replace(origin, pair_hashes=tuple(dict.fromkeys(hashes)), traced=is_traced)
        edit = Edit({each: gains.get(each, 0) for each in picked})
        return self.with_edit(edit.with_origin(origin))

    def with_pointed(
        self,
        how: str,
        pointed: Sequence[Neuron],
        shown: Sequence[str] = (),
        category: str | None = None,
    ) -> Workspace:
        """Return the workspace after pointing at neurons in a figure.

        A "click" adds or removes one. A box or lasso can "add" to the selection, or "replace" it.
        """
        if how == "replace":
            # Nothing of the earlier edit carries over, even if some of its neurons are in this one.
            emptied = replace(self, pick=self.pick.but(top=0, edit=None))
            return emptied.with_neurons(pointed, shown, category)
        present = self.neurons if self._usable else ()
        neurons = [*present, *pointed]
        if how == "click":
            neurons = [each for each in neurons if (each in present) != (each in pointed)]
        return self.with_neurons(neurons, shown, category)

    @property
    def _usable(self) -> bool:
        return not refusal(require_usable, self.edit, self.scores.model)

    @cached_property
    def _causal_rankings(self) -> dict[str, bool]:
        """Whether each ranking by a trace is on offer. It starts no tracing."""
        if (trace := self._known_trace(self.category)) or self.is_guest:
            selective = trace is not None and selective_effect(trace) is not None
            return {"effect": bool(trace), "selective": selective}
        task = attempt(task_for, self.view, self.category)
        return {"effect": bool(task), "selective": bool(task and task.choosing.keep)}

    def _known_trace(self, category: str) -> Trace | None:
        if self.is_guest:
            return trace_in(self.scores, category)
        return attempt(known_trace, self.view, category)

    def _top(self) -> Selection:
        pick, model = self.pick, self.scores.model
        return self.scores_for(self.ranking).top(
            min(pick.top, model.total),
            self.category,
            by=self.ranking,
            site=self.site,
            alpha=pick.alpha,
            per_layer=pick.per_layer,
        )


@derived
def own_choice(view: View) -> NeuronChoice:
    """Return the selection on the person's own scores, which is the one that makes the edit."""
    scoring = set_score_job(view)
    categories = (scoring.result or pair_set(view)).categories
    score_jobs = dict.fromkeys(categories, scoring)
    if view.draft.scored:
        score_jobs[THIS_PAIR] = pair_score_job(view)
    return NeuronChoice(view, "draft.pick", view.draft.pick, score_jobs)


@derived
def shown_choice(view: View) -> NeuronChoice:
    """Return the selection on Explore, which is the guest's while other scores are open there."""
    guest = view.draft.guest
    return own_choice(view) if guest is None else guest_choice(view, guest)


def guest_choice(view: View, guest: ComparedScores) -> NeuronChoice:
    scores = score_set(view, guest.scores)
    score_jobs = dict.fromkeys(scores.categories, JobStatus(scores))
    return NeuronChoice(view, _GUEST_PICK, guest.pick, score_jobs)


@lru_cache(maxsize=256)
def require_usable(edit: Edit, model: ModelInfo) -> None:
    """Raise unless the edit fits the model. Cached, since another revision logs a warning."""
    edit.require_applicable(model)
