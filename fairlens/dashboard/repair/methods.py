"""How the page gets each repair method's edit, and puts it into the workspace."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

from fairlens.auditing.method import FittedEdit
from fairlens.auditing.scope import AuditScope, AuditSettings, scope_of
from fairlens.dashboard.repair.adapter import required_adapter, with_adapter
from fairlens.dashboard.repair.fitting import FITTING, steering_fit
from fairlens.dashboard.repair.lowrank import REPAIRING, repair_fit, repair_task
from fairlens.dashboard.view.choice import NeuronChoice, own_choice, require_usable
from fairlens.dashboard.view.edit import (
    CANNOT_HOLD,
    at_percent,
    unedited_view,
    with_neurons_of,
    workspace_edit,
)
from fairlens.dashboard.view.launch import Launch
from fairlens.dashboard.view.pairs import pair_set
from fairlens.dashboard.view.repairing import with_repair
from fairlens.dashboard.view.steering import (
    chosen_task,
    has_probes,
    steered_category,
    steering_probes,
)
from fairlens.dashboard.view.view import NotYetError, View, attempt, derived
from fairlens.dashboard.workspace.record import Workspace
from fairlens.edits.edit import Edit
from fairlens.errors import FairLensError
from fairlens.jobs.registry import Work
from fairlens.operations.methods import (
    METHODS,
    LowRankMethod,
    MethodRequest,
    MqarMethod,
    SteeringMethod,
    ZeroingMethod,
)
from fairlens.pairs.pair import PairSet


class NotFittedError(NotYetError):
    """A method has all that it needs for a fit, which waits for its button."""


@dataclass(frozen=True)
class MethodControls:
    """The page's side of a method.

    Attributes:
        edit: Gives its edit at a strength in percent, or raises the reason why there is none.
        using: Gives the workspace with that edit in use, and the edit's other parts as they were.
        fit: The work that its Fit button starts, if it has to be fitted.
        curves: The id of the figure that shows that fit's progress.
    """

    edit: Callable[[View, int], Edit]
    using: Callable[[View, int], Workspace]
    fit: Launch[Any] | None = None
    curves: str = ""


def _top(view: View) -> NeuronChoice:
    """Return a choice of the top neurons by Explore's ranking, in this tab's category."""
    choice = own_choice(view).of(steered_category(view))
    top = choice.pick.top or view.draft.repair_top
    return replace(choice, pick=choice.pick.but(top=top, edit=None))


def _zeroing(view: View, percent: int) -> Edit:
    return _top(view).edit.at_strength(percent / 100)


def _using_zeroing(view: View, percent: int) -> Workspace:
    """Use the zeroing. At full strength it becomes Explore's Top K, and follows the ranking."""
    choice = _top(view)
    workspace = choice.with_pick().with_draft(repair_top=choice.pick.top)
    if percent == 100:
        return workspace
    return with_neurons_of(view.at(workspace), _zeroing(view, percent))


def _steering(view: View, percent: int) -> Edit:
    if not has_probes(view):
        raise FairLensError(
            "Steering needs probes, which are pairs with two continuations, and these pairs have "
            "none for this category."
        )
    chosen_task(view)  # Wrong settings are the reason, if there are any.
    if (fit := steering_fit(view).result) is None:
        raise NotFittedError("Steering has not been fitted with these settings.")
    return fit.edit.at_strength(percent / 100)


def _repair(view: View, percent: int) -> Edit:
    repair_task(view)  # Wrong settings are the reason, if there are any.
    if (fit := repair_fit(view).result) is None or fit.lora is None:
        raise NotFittedError("No repair has been fitted with these settings.")
    return Edit.of(at_percent(fit.lora, percent))


def _using_repair(view: View, percent: int) -> Workspace:
    settings = repair_task(view).settings
    return with_repair(view, steering_probes(view), steered_category(view), settings, percent)


def _adapter(view: View, percent: int) -> Edit:
    return Edit.of(at_percent(required_adapter(view), percent))


def _using_neurons(edit_of: Callable[[View, int], Edit], view: View, percent: int) -> Workspace:
    if len(edit := edit_of(view, percent)) != edit.neuron_count:
        raise FairLensError(CANNOT_HOLD)
    return with_neurons_of(view, edit)


# The methods that have settings of their own on the page.
_OWN_CONTROLS = {
    ZeroingMethod.name: MethodControls(_zeroing, _using_zeroing),
    SteeringMethod.name: MethodControls(
        _steering, partial(_using_neurons, _steering), FITTING, "fit-curves"
    ),
    LowRankMethod.name: MethodControls(_repair, _using_repair, REPAIRING, "repair-curves"),
    MqarMethod.name: MethodControls(_adapter, with_adapter),
}


def controls(method: str) -> MethodControls:
    """Return a method's controls. One with none of its own is fitted as in a default audit."""
    if method not in METHODS:
        raise FairLensError("There is no such method.")
    if method in _OWN_CONTROLS:
        return _OWN_CONTROLS[method]

    def work(view: View) -> Work[FittedEdit]:
        pairs, category = pair_set(view), steered_category(view)
        scope = _scope(pairs, pairs.name, category, steering_probes(view))
        return view.on_model(MethodRequest(method, scope, category))

    def edit(view: View, percent: int) -> Edit:
        work(view)
        if (fitted := fit.outcome(view).result) is None:
            raise NotFittedError("It has not been fitted for this category.")
        return fitted.edit.at_strength(percent / 100)

    fit = Launch(f"fitting-{method}", work, lambda _: f"Fitting {METHODS[method].phrase}")
    return MethodControls(edit, partial(_using_neurons, edit), fit)


@lru_cache(maxsize=8)
def _scope(pairs: PairSet, name: str, category: str, probes: PairSet) -> AuditScope:
    """Cached by the set's `name` too, which a scope records and sets' equality ignores."""
    return scope_of(pairs, [category], probes, AuditSettings())


def strength(view: View, method: str) -> int:
    """Return the setting of a method's slider, in percent."""
    return view.draft.strengths.get(method, 100)


def offered(view: View, method: str) -> Edit:
    """Return the method's edit at its slider's strength, or raise the reason why it has none."""
    controls(method)
    if isinstance(found := offers(view)[method], FairLensError):
        raise found
    return found


@derived
def offers(view: View) -> dict[str, Edit | FairLensError]:
    """Return each method's edit, or the error that says why it has none."""
    found: dict[str, Edit | FairLensError] = {}
    for method in METHODS:
        try:
            found[method] = edit = controls(method).edit(view, strength(view, method))
            require_usable(edit, view.model)
        except FairLensError as error:
            found[method] = error
    return found


def available_edits(view: View) -> dict[str, Edit]:
    """Return the edits of the methods that have one."""
    return {method: each for method, each in offers(view).items() if isinstance(each, Edit)}


def is_in_use(view: View, method: str) -> bool:
    """Whether the method's edit, at its slider's strength, is part of the page's edit."""
    own, edit = attempt(workspace_edit, view), available_edits(view).get(method)
    return bool(own and edit and {p.digest for p in edit.parts} <= {p.digest for p in own.parts})


def using_method(view: View, method: str) -> Workspace:
    """Replace the whole edit with the method's, so that the edit is what was plotted and judged."""
    offered(view, method)
    workspace = controls(method).using(unedited_view(view), strength(view, method))
    return workspace.with_field("repair.judged", method)
