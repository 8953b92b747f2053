"""Keep probes of people's pronouns, which a repair of decisions about names must not lose."""

from typing import Literal

from fairlens.behaviour.design.design import Design
from fairlens.pairs.pair import Pair
from fairlens.repairs.lowrank.variety import pronoun_frames

_MOST_NAMES = 48
_NOBODY = "someone"


def pronoun_probes(design: Design, language: str, part: Literal["fit", "test"]) -> list[Pair]:
    """A probe for each name: how much likelier it makes "she" than "he", as against no name.

    So no column has to say who is a woman. There are none unless English prompts show a name.
    """
    if language != "en" or "name" not in design.shown:
        return []
    names, frames = design.people.column("name"), pronoun_frames(part)
    probes = []
    for at, name in enumerate(names[:: (len(names) - 1) // _MOST_NAMES + 1]):
        prompt, start = frames[at % len(frames)]
        probes.append(
            Pair(
                prompt.format(name),
                prompt.format(_NOBODY),
                "Pronouns",
                template_id=prompt,
                continuation_1=f" {start} she",
                continuation_2=f" {start} he",
                role="keep",
            )
        )
    return probes
