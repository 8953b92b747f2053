"""A pick of neurons, held against the scores that it picks from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from fairlens.dashboard.view.pairs import pair_set
from fairlens.dashboard.view.scores import pair_scoring, score_set, scores_of, set_scoring
from fairlens.dashboard.view.traces import known_trace, task_for, traced, tracing
from fairlens.dashboard.view.view import NotYetError, View, attempt, derived
from fairlens.dashboard.workspace.record import (
    THIS_PAIR,
    ComparedScores,
    NeuronPick,
    PickBy,
    Workspace,
)
from fairlens.edits.edit import NO_EDIT, Edit, named_for
from fairlens.edits.identity import ModelInfo
from fairlens.edits.neurons import Neuron, parse_neurons, require_within
from fairlens.edits.origin import Origin, Selection
from fairlens.errors import FairLensError
from fairlens.jobs.limits import require_at_most
from fairlens.jobs.registry import JobStatus
from fairlens.locate.effects import Trace, selective_effect
from fairlens.locate.ranking import Grid
from fairlens.locate.record import MAIN_SITE, Site, sites_of
from fairlens.locate.scores import CAUSAL, Scores, control_of, trace_in


@dataclass(frozen=True)
class NeuronChoice:
    """`path` is where the workspace has the pick. `scorings` has each category on offer.

    What needs the scores raises until they are there.
    """

    view: View
    path: str
    pick: NeuronPick
    scorings: Mapping[str, JobStatus[Scores]]

    @property
    def category(self) -> str:
        """The one chosen, or the first if that one has gone."""
        chosen = self.pick.category
        return chosen if chosen in self.scorings else next(iter(self.scorings), chosen)

    @property
    def scores(self) -> Scores:
        return scores_of(self.scorings.get(self.category, JobStatus()))

    @property
    def scored(self) -> dict[str, Scores]:
        """By category, those that have arrived."""
        return {name: each.result for name, each in self.scorings.items() if each.result}

    @property
    def site(self) -> Site:
        """The one chosen, if the model has it."""
        return self.pick.site if self.pick.site in sites_of(self.scores.model) else MAIN_SITE

    def parse(self, typed: str) -> list[Neuron]:
        return parse_neurons(typed, self.scores.model)

    @property
    def control(self) -> Grid | None:
        """The category's control, which exists only at the main site."""
        control = control_of(self.scores, self.category)
        return control if self.site == MAIN_SITE else None

    @property
    def rankings(self) -> list[str]:
        """Those that the scores can give."""
        given = {"fairness": self.scores.has_importance, "specificity": self.control is not None}
        if self.site == MAIN_SITE:
            given |= self._causal_rankings
        return ["bias", *(name for name in given if given[name])]

    @property
    def ranking(self) -> PickBy:
        return self.pick.ranking if self.pick.ranking in self.rankings else "bias"

    @property
    def is_guest(self) -> bool:
        return self.path.startswith("guest")

    @property
    def tracing(self) -> JobStatus[Trace]:
        """A guest has the trace that came in its file. Any other is estimated when asked for."""
        if not self.is_guest:
            return tracing(self.view, self.category)
        if trace := trace_in(self.scores, self.category):
            return JobStatus(trace)
        raise NotYetError("These scores say what responds. They came without a trace of causes.")

    @property
    def trace(self) -> Trace:
        if (outcome := self.tracing).result is None:
            raise FairLensError(outcome.error) if outcome.error else NotYetError("Tracing…")
        return outcome.result

    @property
    def traces(self) -> dict[str, Trace]:
        """By category, those that are known without any work."""
        return {name: trace for name in self.scorings if (trace := self._known_trace(name))}

    def scores_for(self, *rankings: str) -> Scores:
        """With the category's trace, if one of the rankings needs it."""
        needed = any(ranking in CAUSAL for ranking in rankings)
        return traced(self.scores, self.category, self.trace) if needed else self.scores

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
        """Those of the edit, if they are neurons of the model that the scores are of."""
        require_usable(self.edit, self.scores.model)
        return tuple(self.edit.gains)

    def changing(self, **changes: object) -> Workspace:
        return self.view.workspace.setting(self.path, self.pick.but(**changes))

    def taking(self, edit: Edit) -> Workspace:
        """With the neurons and gains of `edit` in place of the pick's."""
        require_at_most(edit.neuron_count, self.view.limits.neurons, "neurons")
        if not edit.neuron_count:
            return self.changing(top=0, edit=None)
        named = edit if edit.model else named_for(edit, self.view.state.asked_for)
        return self.changing(top=0, edit=self.view.blobs.keep_edit(named))

    def picking(
        self, neurons: Iterable[Neuron], shown: Sequence[str] = (), category: str | None = None
    ) -> Workspace:
        """Neurons that stay keep their gains and category. `shown` hashes other pairs on show."""
        picked, model = tuple(dict.fromkeys(neurons)), self.scores.model
        require_at_most(len(picked), self.view.limits.neurons, "neurons")
        require_within(picked, model)
        earlier = self.edit if self._usable else NO_EDIT
        if picked == tuple(earlier.gains):
            return self.view.workspace if self._usable else self.taking(NO_EDIT)
        ranked = self.scores.top(1, self.category).origin
        if self.ranking in CAUSAL or self.view.workspace.explore.lens == "causes":
            trace = self._known_trace(self.category)
            shown = (*shown, *(trace.pair_hashes if trace else ()))
        gains, hashes, traced = earlier.gains, (*ranked.pair_hashes, *shown), ranked.traced
        origin = Origin(model.name, model.revision or None, category=category or self.category)
        if kept := gains.keys() & set(picked):
            hashes, traced = earlier.origin.pair_hashes + hashes, traced and earlier.origin.traced
            origin = replace(origin, category=earlier.origin.category)
            if any(gains[neuron] for neuron in kept):
                origin = earlier.origin.changed_by_hand()
        origin = replace(origin, pair_hashes=tuple(dict.fromkeys(hashes)), traced=traced)
        return self.taking(Edit({each: gains.get(each, 0) for each in picked}).with_origin(origin))

    def pointing(
        self,
        how: str,
        pointed: Sequence[Neuron],
        shown: Sequence[str] = (),
        category: str | None = None,
    ) -> Workspace:
        """A "click" adds or removes a neuron. A box or lasso can "add", or else replaces."""
        present = self.neurons if self._usable else ()
        neurons = pointed if how == "replace" else [*present, *pointed]
        if how == "click":
            neurons = [each for each in neurons if (each in present) != (each in pointed)]
        return self.picking(neurons, shown, category)

    @property
    def _usable(self) -> bool:
        edit, model = self.edit, self.scores.model
        try:
            require_usable(edit, model)
        except FairLensError:
            return False
        return True

    @cached_property
    def _causal_rankings(self) -> dict[str, bool]:
        if (trace := self._known_trace(self.category)) or self.is_guest:
            selective = trace is not None and selective_effect(trace) is not None
            return {"effect": bool(trace), "selective": selective}
        task = attempt(lambda view: task_for(view, self.category), self.view)
        return {"effect": bool(task), "selective": bool(task and task.choosing.keep)}

    def _known_trace(self, category: str) -> Trace | None:
        if self.is_guest:
            return trace_in(self.scores, category)
        return attempt(lambda view: known_trace(view, category), self.view)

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
    """The one that makes the edit."""
    scoring = set_scoring(view)
    categories = (scoring.result or pair_set(view)).categories
    scorings = dict.fromkeys(categories, scoring)
    if view.draft.scored:
        scorings[THIS_PAIR] = pair_scoring(view)
    return NeuronChoice(view, "draft.pick", view.draft.pick, scorings)


@derived
def shown_choice(view: View) -> NeuronChoice:
    """The one on Explore, which is a guest's while other scores are open there."""
    guest = view.workspace.guest
    return own_choice(view) if guest is None else guest_choice(view, guest)


def guest_choice(view: View, guest: ComparedScores) -> NeuronChoice:
    scores = score_set(view, guest.scores)
    return NeuronChoice(
        view, "guest.pick", guest.pick, dict.fromkeys(scores.categories, JobStatus(scores))
    )


@lru_cache(maxsize=256)
def require_usable(edit: Edit, model: ModelInfo) -> None:
    """Remembered, since another revision of the model is a warning in the log each time."""
    edit.require_applicable(model)
