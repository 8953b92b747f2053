"""The methods that are compared: each one's edit, and how it becomes the page's."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

from fairlens.dashboard.repair.adapter import required_adapter, using_adapter
from fairlens.dashboard.repair.fitting import FITTING, steering_fit
from fairlens.dashboard.repair.lowrank import REPAIRING, repair_fit, repair_task
from fairlens.dashboard.view.choice import Choice, own_choice, require_usable
from fairlens.dashboard.view.edit import named_edit, using, weakened
from fairlens.dashboard.view.launch import Launch
from fairlens.dashboard.view.repairing import using_repair
from fairlens.dashboard.view.steering import fitting_task, steered_category, steering_probes
from fairlens.dashboard.view.view import NotYetError, View, attempt, derived
from fairlens.dashboard.workspace.forms import Method
from fairlens.dashboard.workspace.record import Workspace
from fairlens.edits.edit import Edit
from fairlens.errors import FairLensError


class NotFittedError(NotYetError):
    """All is ready for a fit, which waits for its button."""


@dataclass(frozen=True)
class Offer:
    """`edit` and `using` take a strength in percent. `using` leaves the edit's other parts.

    One that has to be fitted has the `fit`, and the figure in which its `curves` grow.
    """

    title: str
    edit: Callable[[View, int], Edit]
    using: Callable[[View, int], Workspace]
    fit: Launch[Any] | None = None
    curves: str = ""


def _top(view: View) -> Choice:
    """Explore's ranking, in this tab's category."""
    choice, category = own_choice(view), steered_category(view)
    if category not in choice.scorings:
        raise NotYetError("Your pairs do not have this category, so it has no top to zero.")
    top = choice.pick.top or view.draft.sliders.top
    return replace(choice, pick=choice.pick.but(category=category, top=top, edit=None))


def _zeroing(view: View, percent: int) -> Edit:
    return _top(view).edit.at_strength(percent / 100)


def _using_zeroing(view: View, percent: int) -> Workspace:
    """At full strength it is Explore's Top K again, and follows the ranking."""
    choice = _top(view)
    workspace = choice.changing().setting("draft.sliders.top", choice.pick.top)
    return workspace if percent == 100 else using(view.at(workspace), _zeroing(view, percent))


def _steering(view: View, percent: int) -> Edit:
    fitting_task(view)
    if (fit := steering_fit(view).result) is None:
        raise NotFittedError("Steering has not been fitted with these settings.")
    return fit.edit.at_strength(percent / 100)


def _repair(view: View, percent: int) -> Edit:
    repair_task(view)
    if (fit := repair_fit(view).result) is None or fit.lora is None:
        raise NotFittedError("No repair has been fitted with these settings.")
    return Edit.of(weakened(fit.lora, percent))


def _using_repair(view: View, percent: int) -> Workspace:
    fitting = repair_task(view).fitting
    return using_repair(view, steering_probes(view), steered_category(view), fitting, percent)


def _adapter(view: View, percent: int) -> Edit:
    return Edit.of(weakened(required_adapter(view), percent))


OFFERS: dict[Method, Offer] = {
    "zeroing": Offer("Zeroing", _zeroing, _using_zeroing),
    "steering": Offer(
        "Steering",
        _steering,
        lambda view, percent: using(view, _steering(view, percent)),
        FITTING,
        "fit-curves",
    ),
    "repair": Offer("Low-rank repair", _repair, _using_repair, REPAIRING, "repair-curves"),
    "adapter": Offer("MQAR adapter", _adapter, using_adapter),
}


def slider(method: Method) -> str:
    """Where the workspace has its strength. Stored ones have had steering's from the start."""
    return "draft.strength" if method == "steering" else f"draft.sliders.{method}"


def strength(view: View, method: Method) -> int:
    return int(attrgetter(slider(method))(view.workspace))


def offered(view: View, method: Method) -> Edit:
    """The method's edit, at its slider's strength."""
    if isinstance(found := offers(view)[method], FairLensError):
        raise found
    return found


@derived
def offers(view: View) -> dict[Method, Edit | FairLensError]:
    """Each method's edit, or why there is none."""
    found: dict[Method, Edit | FairLensError] = {}
    for method, offer in OFFERS.items():
        try:
            found[method] = edit = offer.edit(view, strength(view, method))
            require_usable(edit, view.model)
        except FairLensError as error:
            found[method] = error
    return found


def at_hand(view: View) -> dict[Method, Edit]:
    return {method: each for method, each in offers(view).items() if isinstance(each, Edit)}


def is_in_use(view: View, method: Method) -> bool:
    own, edit = attempt(named_edit, view), at_hand(view).get(method)
    return bool(own and edit and {p.digest for p in edit.parts} <= {p.digest for p in own.parts})
