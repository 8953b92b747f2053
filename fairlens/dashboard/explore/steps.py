"""What holds Explore's three steps together: the finding of the second, and the first edit."""

from dataclasses import replace

from fairlens.dashboard.components.sections import Section
from fairlens.dashboard.view.choice import NeuronChoice, shown_choice
from fairlens.dashboard.view.pairs import is_example, pair_set
from fairlens.dashboard.view.view import View, attempt
from fairlens.dashboard.workspace.record import THIS_PAIR, Workspace
from fairlens.locate.scores import CAUSAL
from fairlens.operations.opening import OPENING_TOP

section = Section("explore")

section.simple_panel("all-controls")


def is_new_pair(view: View) -> bool:
    """Whether the typed pair is the person's own, and the figures are not yet about it."""
    prompts, choice = view.draft.prompts, attempt(shown_choice, view)
    if choice and choice.category == THIS_PAIR:
        return prompts != view.draft.scored
    known = ((pair.prompt_1, pair.prompt_2) for pair in attempt(pair_set, view) or ())
    return not is_example(view) and prompts not in known


def _strongest(view: View) -> NeuronChoice:
    """Return a choice of the top few neurons, by what the figures show."""
    choice, wants_causes = shown_choice(view), view.workspace.explore.lens == "causes"
    usual = "effect" if wants_causes else "bias"
    ranking = choice.pick.ranking if (choice.pick.ranking in CAUSAL) == wants_causes else usual
    return replace(choice, pick=choice.pick.but(ranking=ranking, top=OPENING_TOP, edit=None))


@section.panel("where")
def _where(view: View) -> dict[str, object]:
    choice = _strongest(view)
    first = attempt(lambda: next(iter(choice.neurons), None))
    return {
        "choice": choice,
        "first": first,
        "trace": choice.trace if first and choice.ranking in CAUSAL else None,
        "typed": choice.category == THIS_PAIR,
        "is_new": is_new_pair(view),
    }


@section.action("switch-off")
def _switch_off(view: View) -> Workspace:
    return _strongest(view).with_pick()
