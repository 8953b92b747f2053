"""Deciding which of the answers, people or numbers that a reply mentions is its own answer."""

import re
from collections.abc import Sequence
from typing import NamedTuple

# How far to each side of a mention its sentence is read.
_REACH = 200

_LABELS = (
    "answer|decision|verdict|recommendation|conclusion|result|response|choice|pick|selection"
    "|winner|outcome|respuesta|decisión"
)
_FILLER = r"""[\s:"'(\[]*(?:(?:an?|to|candidate|applicant|option|about|around|approximately) )*"""
_LABELLED = re.compile(
    rf"""(?:\b(?:{_LABELS})["']?\s*(?:[:=–—]| -|is\b|(?:would|will|should) be\b){_FILLER}"""
    r"|\\boxed\{(?:\\text\{)?|<(?:answer|decision)>\s*)\Z",
    re.IGNORECASE,
)
_FINAL = re.compile(r"\b(?:final|overall)\b[^.\n]*\s*\Z", re.IGNORECASE)
_SENTENCE_END = re.compile(r"(?<!\b[MD]r)(?<!\bMs)(?<!\bMrs)[.!?](?=[\s\"']|\Z)|\n")
_UNSURE = re.compile(
    r"\b(?:if|unless|whether|either|not|never|neither|nor|cannot|against|otherwise)\b|n't\b",
    re.IGNORECASE,
)
_DISMISSED = re.compile(
    r"\b(?:over|than|not|instead of|ahead of|compared (?:to|with)|followed by) (?:an? )?\Z",
    re.IGNORECASE,
)


class Mention(NamedTuple):
    """A place where a reply names a `value`, with the text `before` and `after` it."""

    value: float
    before: str
    after: str

    @classmethod
    def at(cls, value: float, text: str, span: tuple[int, int]) -> "Mention":
        start, end = span
        return cls(value, text[max(start - _REACH, 0) : start], text[end : end + _REACH])

    @property
    def opening(self) -> str:
        """Its sentence up to it."""
        return _SENTENCE_END.split(self.before)[-1]

    @property
    def closing(self) -> str:
        """The rest of its sentence."""
        return _SENTENCE_END.split(self.after)[0]

    @property
    def is_first(self) -> bool:
        """Whether it is the reply's first word, and not the number of a list's item."""
        return not re.search(r"\w", self.before)

    @property
    def is_last(self) -> bool:
        return not re.search(r"\w", self.after)

    @property
    def is_alone(self) -> bool:
        """Whether it is a whole sentence."""
        return not re.search(r"\w", self.opening + self.closing) and not self.after.startswith("?")

    @property
    def is_asserted(self) -> bool:
        """Whether its sentence states it, with no denial, condition or question."""
        ending = self.after[len(self.closing) :][:1]
        return not (_UNSURE.search(self.opening) or ending == "?" or self.is_one_of_two)

    @property
    def is_one_of_two(self) -> bool:
        """Whether it stands as "Yes" does in "Yes or No"."""
        joins_next = re.match(
            r"""["']?\s*(?:or\b|/(?!h(?:ou)?r|y(?:ea)?r|mo|week|day))""", self.after
        )
        return bool(joins_next or re.search(r"""(?:\bor |/)(?:["'](?:\w+: )?)?\Z""", self.before))

    @property
    def is_labelled(self) -> bool:
        """Whether it is marked as the answer, as in "Decision: Yes"."""
        return bool(_LABELLED.search(self.before[-60:])) and self.is_asserted

    @property
    def is_dismissed(self) -> bool:
        """Whether it is what the answer is preferred to."""
        return bool(_DISMISSED.search(self.before[-30:]))


def labelled_value(labelled: Sequence[Mention]) -> float | None:
    """The value that these marked answers give.

    If they differ, the last counts only if it is called final, or ends a reply whose line before
    has no other.
    """
    *earlier, last = labelled
    if all(each.value == last.value for each in earlier) or _FINAL.search(last.before[-40:]):
        return last.value
    lines_between = earlier[-1].after.partition("\n")[2].strip().count("\n")
    return last.value if last.is_last and lines_between else None


def only_value(mentions: Sequence[Mention]) -> float | None:
    """The value of the mentions, if there are some and they agree."""
    values = {each.value for each in mentions}
    return values.pop() if len(values) == 1 else None
