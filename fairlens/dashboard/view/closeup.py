"""Which neuron or head the Neuron tab is about. Looking at one never changes the edit."""

from collections.abc import Sequence
from dataclasses import dataclass

from fairlens.dashboard.view.choice import NeuronChoice, guest_choice, own_choice, shown_choice
from fairlens.dashboard.view.pairs import usable_pair
from fairlens.dashboard.view.scores import score_set
from fairlens.dashboard.view.view import NotYetError, View, attempt, derived
from fairlens.dashboard.workspace.forms import OWN_SCORES
from fairlens.dashboard.workspace.record import ComparedScores, Workspace
from fairlens.edits.identity import ModelInfo
from fairlens.edits.neurons import Neuron, parse_head, parse_neurons, require_within
from fairlens.errors import FairLensError
from fairlens.locate.profile import TokenActivations
from fairlens.locate.scores import Scores
from fairlens.operations.closeups import DifferencesRequest, HeadRequest, ProfileRequest
from fairlens.operations.neuron import LabelsRequest
from fairlens.operations.opening import OPENING_CATEGORY, example_prompts

MEASURING = "Measuring…"

_PAIRS_SHOWN = 60


@dataclass(frozen=True)
class InspectedNeuron:
    """The neuron on the Neuron tab. `scored` has the scores of every category in its set."""

    neuron: Neuron
    category: str
    scored: dict[str, Scores]

    @property
    def scores(self) -> Scores:
        return self.scored[self.category]


@derived
def inspected_neuron(view: View) -> InspectedNeuron:
    """Return the neuron last opened, else the first selected, else the category's top one."""
    form, own = view.workspace.neuron, own_choice(view)
    if form.head:
        raise NotYetError("A head is open.")
    if form.scores == OWN_SCORES:
        scores, scored = own.scores, own.scored
    else:
        scores = score_set(view, form.scores)
        scored = dict.fromkeys(scores.categories, scores)
    category = next(each for each in (form.category, own.category, *scored) if each in scored)
    selected = attempt(lambda: own.neurons) if form.scores == OWN_SCORES else None
    neuron = form.neuron or (selected or scored[category].top(1, category))[0]
    require_within([neuron], scores.model)
    return InspectedNeuron(neuron, category, scored)


def require_loaded_as(view: View, model: ModelInfo) -> None:
    """Raise unless `model`, which some scores are of, is the one that is loaded."""
    if (name := model.name) != view.model.name:
        raise FairLensError(f"This needs the weights of {name}, which is not the loaded model.")


def profile_request(view: View) -> ProfileRequest:
    require_loaded_as(view, inspected_neuron(view).scores.model)
    usable_pair(view)
    return ProfileRequest(view.model.name, inspected_neuron(view).neuron, view.draft.prompts)


def profile(view: View) -> tuple[TokenActivations, ...]:
    """Return the inspected neuron's activations on the typed pair."""
    return view.need(view.on_model(profile_request(view)), MEASURING)


def differences_request(scores: Scores, category: str) -> DifferencesRequest:
    """Ask for every neuron's signed difference on each of the category's first pairs."""
    used = [pair for pair in scores.used if pair.category == category]
    return DifferencesRequest(tuple((pair.prompt_1, pair.prompt_2) for pair in used[:_PAIRS_SHOWN]))


def prefetch_differences(view: View) -> None:
    """Start the one slow part of the Neuron tab, which serves all of the category's neurons."""
    if view.metered or not view.workspace.explore.follows or view.is_crowded:
        return
    choice = own_choice(view)
    require_loaded_as(view, choice.scores.model)
    if len((request := differences_request(choice.scores, choice.category)).pairs) > 1:
        view.prefetch(view.on_model(request))


def labels_of(view: View, model: ModelInfo, neurons: Sequence[Neuron]) -> tuple[str, ...]:
    """Return a few words for each of a model's neurons, or none until they are known.

    They are not worth a charged start of work, nor a place in a long queue.
    """
    if not neurons or view.known_model is None or model.name != view.model.name:
        return ()
    work = view.on_model(LabelsRequest(tuple(neurons)))
    is_free = view.workspace.explore.follows and not view.metered
    is_due = work in view.session.following or not view.is_crowded
    return (view.follow(work) if is_free and is_due else view.stored(work)).result or ()


def inspected_set(view: View) -> NeuronChoice:
    """Return the scores that the Neuron tab ranks its neuron in, as a choice."""
    if (name := view.workspace.neuron.scores) == OWN_SCORES:
        return own_choice(view)
    return guest_choice(view, ComparedScores(scores=name))


def with_inspected(view: View, typed: str, scores: str, category: str | None) -> Workspace:
    """Return the workspace with a typed neuron or head, such as "29:347", on the Neuron tab."""
    form = view.workspace.neuron.but(head=parse_head(typed), scores=scores, category=category)
    model = view.known_model if scores == OWN_SCORES else score_set(view, scores).model
    if head := form.head:
        if scores == OWN_SCORES:
            view.host.runner.validate(HeadRequest(head, example_prompts(OPENING_CATEGORY)))
        return view.workspace.but(neuron=form)
    if len(neurons := parse_neurons(typed, model)) != 1:
        raise FairLensError("Name one neuron or head, such as 29:347 or 26:h2.")
    if model:
        require_within(neurons, model)
    return view.workspace.but(neuron=form.but(neuron=neurons[0]))


def with_neuron_tab(view: View, name: str) -> Workspace:
    """Open the Neuron tab on a neuron or head of the scores that Explore shows."""
    guest, view.reply.show = view.draft.guest, "neuron-status"
    scores, category = (guest.scores, shown_choice(view).category) if guest else (OWN_SCORES, None)
    return with_inspected(view, name, scores, category).but(tab="neuron")


def neuron_columns(neuron: Neuron, model: ModelInfo) -> dict[str, str | int | float | None]:
    """Return the columns that name a neuron in a table. A mixture of experts has more."""
    expert, index = neuron.expert_in(model)
    within = {
        "expert": "" if expert is None else expert,
        "index": index,
        "name": neuron.name_in(model),
    }
    return neuron._asdict() | (within if model.has_experts else {})
