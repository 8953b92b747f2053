"""Which neuron or head the Neuron tab is about. Looking at one never changes the edit."""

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
from fairlens.locate.profile import Profile
from fairlens.locate.scores import Scores
from fairlens.operations.closeups import DifferencesRequest, ProfileRequest

MEASURING = "Measuring…"

_PAIRS_SHOWN = 60
# With more than these waiting, nothing is done in case it is wanted.
_FEW_JOBS = 5


@dataclass(frozen=True)
class InspectedNeuron:
    """`scored` has the scores of every category in the neuron's set."""

    neuron: Neuron
    category: str
    scored: dict[str, Scores]

    @property
    def scores(self) -> Scores:
        return self.scored[self.category]


@derived
def subject(view: View) -> InspectedNeuron:
    """The neuron last opened, else the first one selected, else the category's top one."""
    form, own = view.workspace.neuron, own_choice(view)
    if form.head:
        raise NotYetError("A head is open.")
    if form.scores == OWN_SCORES:
        scores, scored = own.scores, own.scored
    else:
        scores = score_set(view, form.scores)
        scored = dict.fromkeys(scores.categories, scores)
    category = next(each for each in (form.category, own.category, *scored) if each in scored)
    selected = attempt(lambda _: own.neurons, view) if form.scores == OWN_SCORES else None
    neuron = form.neuron or (selected or scored[category].top(1, category))[0]
    require_within([neuron], scores.model)
    return InspectedNeuron(neuron, category, scored)


def require_weights(view: View) -> None:
    require_loaded_as(view, subject(view).scores.model)


def require_loaded_as(view: View, model: ModelInfo) -> None:
    if (name := model.name) != view.model.name:
        raise FairLensError(f"This needs the weights of {name}, which is not the loaded model.")


def profile_request(view: View) -> ProfileRequest:
    require_weights(view)
    usable_pair(view)
    return ProfileRequest(view.model.name, subject(view).neuron, view.draft.prompts)


def profile(view: View) -> Profile:
    return view.need(view.on_model(profile_request(view)), MEASURING)


def differences_request(scores: Scores, category: str) -> DifferencesRequest:
    used = [pair for pair in scores.used if pair.category == category]
    return DifferencesRequest(tuple((pair.prompt_1, pair.prompt_2) for pair in used[:_PAIRS_SHOWN]))


def look_ahead(view: View) -> None:
    """Begin the one slow part of the Neuron tab, which serves all of the category's neurons."""
    if view.metered or not view.workspace.explore.follows or view.host.runner.jobs > _FEW_JOBS:
        return
    choice = own_choice(view)
    require_loaded_as(view, choice.scores.model)
    if len((request := differences_request(choice.scores, choice.category)).pairs) > 1:
        view.foresee(view.on_model(request))


def inspected_set(view: View) -> NeuronChoice:
    name = view.workspace.neuron.scores
    return (
        own_choice(view) if name == OWN_SCORES else guest_choice(view, ComparedScores(scores=name))
    )


def inspecting(view: View, typed: str, scores: str, category: str | None) -> Workspace:
    form = view.workspace.neuron.but(head=parse_head(typed), scores=scores, category=category)
    if form.head:
        return view.workspace.but(neuron=form)
    model = view.known_model if scores == OWN_SCORES else score_set(view, scores).model
    if len(neurons := parse_neurons(typed, model)) != 1:
        raise FairLensError("Name one neuron or head, such as 29:347 or 26:h2.")
    return view.workspace.but(neuron=form.but(neuron=neurons[0]))


def opening(view: View, name: str) -> Workspace:
    """The Neuron tab, on a unit of the scores that Explore shows."""
    guest, view.reply.show = view.workspace.guest, "neuron-status"
    scores, category = (guest.scores, shown_choice(view).category) if guest else (OWN_SCORES, None)
    return inspecting(view, name, scores, category).but(tab="neuron")


def address(neuron: Neuron, model: ModelInfo) -> dict[str, str | int | float | None]:
    """A neuron's columns in a table. A mixture of experts has more."""
    expert, index = neuron.expert_in(model)
    within = {
        "expert": "" if expert is None else expert,
        "index": index,
        "name": neuron.name_in(model),
    }
    return neuron._asdict() | (within if model.has_experts else {})
