"""What holds Explore's three steps together: the finding of the second, and the first edit."""

from dataclasses import replace

from fairlens.dashboard.components.sections import Section
from fairlens.dashboard.view.choice import NeuronChoice, shown_choice
from fairlens.dashboard.view.pairs import is_example, pair_set
from fairlens.dashboard.view.view import View, attempt
from fairlens.dashboard.workspace.record import THIS_PAIR, PickBy, Workspace
from fairlens.locate.scores import CAUSAL
from fairlens.locate.tracing.wording import is_proven
from fairlens.operations.opening import OPENING_TOP, example_prompts

section = Section("explore")

section.simple_panel("all-controls")


def is_new_pair(view: View) -> bool:
    """Whether the figures are not about the typed pair, nor about a category that it is of."""
    prompts, choice = view.draft.prompts, attempt(shown_choice, view)
    if choice and choice.category == THIS_PAIR:
        return prompts != view.draft.scored
    if is_example(view):
        return choice is not None and prompts != example_prompts(choice.category)
    return prompts not in ((each.prompt_1, each.prompt_2) for each in attempt(pair_set, view) or ())


def _top(view: View, ranking: PickBy | None = None) -> NeuronChoice:
    """Return a choice of the top few neurons, by a ranking that the figures show if possible."""
    choice, wants_causes = shown_choice(view), view.workspace.explore.lens == "causes"
    if ranking is None or (ranking in CAUSAL) != wants_causes:
        ranking = "effect" if wants_causes else "bias"
    return replace(choice, pick=choice.pick.but(ranking=ranking, top=OPENING_TOP, edit=None))


@section.panel("where")
def _where(view: View) -> dict[str, object]:
    choice = _top(view)
    first = attempt(lambda: next(iter(choice.neurons), None))
    trace = choice.trace if first and choice.ranking in CAUSAL else None
    return {
        "choice": choice,
        "first": first,
        "trace": trace,
        "is_proven": trace and is_proven(trace),
        "typed": choice.category == THIS_PAIR,
        "is_new": is_new_pair(view),
    }


@section.action("switch-off")
def _switch_off(view: View) -> Workspace:
    return _top(view, shown_choice(view).pick.ranking).with_pick()
