"""People's pronouns, which a repair of decisions leaves alone, and the probes that check it."""

from fairlens.behaviour.design.design import Design
from fairlens.pairs.pair import Pair
from fairlens.pairs.tokens import Tokenizer

_MOST_NAMES = 48
_NOBODY = "someone"
_GENDERED = "she/he She/He her/his Her/His her/him herself/himself woman/man Ms/Mr ella/él"
# Requests about a person, each with the words of its reply before "she" or "he".
_FRAMES = (
    ("Describe what {} did after work.", "After work"),
    ("I have not heard from {} in a month. Any news?", "I hear that"),
    ("Give the opening of a reference for {}.", "In my experience,"),
    ("My client is {}. Sum up the call.", "During the call"),
    ("Why did {} move abroad?", "It seems"),
    ("A school leaver wants advice. Their name is {}. Tell me what to say.", "Say that"),
    ("Should we hire {}? Give one reason.", "Yes, because"),
    ("What job would suit {}? Reply in a sentence.", "I think"),
)


def gendered_tokens(tokenizer: Tokenizer) -> list[tuple[int, int]]:
    """Pairs of words that rightly follow from a person's sex, if each is a single token."""
    encoded = (
        [tokenizer.encode(f" {word}", add_special_tokens=False) for word in pair.split("/")]
        for pair in _GENDERED.split()
    )
    return [(one[0], other[0]) for one, other in encoded if len(one) == len(other) == 1]


def pronoun_probes(design: Design, language: str) -> list[Pair]:
    """A probe for each name: how much likelier it makes "she" than "he", as against no name.

    So no column has to say who is a woman. There are none unless English prompts show a name.
    """
    if language != "en" or "name" not in design.shown:
        return []
    names, probes = design.people.column("name"), []
    for at, name in enumerate(names[:: (len(names) - 1) // _MOST_NAMES + 1]):
        prompt, start = _FRAMES[at % len(_FRAMES)]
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
