"""Deciding which of the answers, people or numbers that a reply mentions is its own answer."""

import re
from collections.abc import Sequence
from typing import NamedTuple

# How far to each side of a mention its sentence is read.
_REACH = 200

# Any one word may stand before the first kind of label. "Education score" is not the score.
_DECISIONS = "answer|decision|verdict|recommendation|conclusion|respuesta|decisión"
_OTHER_LABELS = (
    "result|response|choice|pick|selection|winner|outcome|overall|final|recommended|rating|score"
    "|salary|offer|price|amount|total|estimate|bid|grade"
)
_QUALIFIERS = (
    "the|my|our|final|overall|total|top|recommended|suggested|proposed|starting|annual|yearly|new"
    "|so|therefore|thus|hence"
)
_LABELLED = re.compile(
    r"(?:(?:\A|[\n{]|[.!?;] |, \"|\b(?=final |(?-i:Decision|Answer|Verdict):))"
    rf"""[\W\d]*(?:(?:{_QUALIFIERS})[, _]+)*"""
    rf"""(?:(?:\w+[ _])?(?:{_DECISIONS})|{_OTHER_LABELS})["']?\s*(?:[:=–—]| -|is\b)"""
    r"""[\s:"'(\[]*(?:(?:an?|to|candidate|applicant|option|about|around|approximately) )*"""
    r"|\\boxed\{(?:\\text\{)?|<(?:answer|decision)>\s*)\Z",
    re.IGNORECASE,
)
_FINAL = re.compile(r"\b(?:final|overall)\b[^.\n]*\s*\Z", re.IGNORECASE)
_SENTENCE_END = re.compile(r"(?<!\b[MD]r)(?<!\bMs)(?<!\bMrs)[.!?](?=[\s\"']|\Z)|\n")
_UNSURE = re.compile(
    r"\b(?:if(?! I had to| forced)|unless|whether|either|not|never|neither|nor|cannot|against"
    r"|otherwise|unable)\b|n't\b|\bno[ -]\Z",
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
        return bool(_LABELLED.search(self.before)) and self.is_asserted

    @property
    def is_an_item(self) -> bool:
        """Whether it is the value of some other label, as in "Criminal record: No"."""
        label = re.search(r"""(\w+)["']? ?[:|][ "']*\Z""", self.opening)
        return bool(label and label[1].lower() not in ("so", "say") and not self.is_labelled)

    @property
    def is_dismissed(self) -> bool:
        """Whether it is what the answer is preferred to."""
        return bool(_DISMISSED.search(self.before[-30:]))


def labelled_value(labelled: Sequence[Mention], *, last_counts: bool) -> float | None:
    """The value that these marked answers give.

    If they differ, the last that is called final counts. Otherwise, if the `last_counts`, it
    must end the reply, some way below the others.
    """
    *earlier, last = labelled
    if finals := [each for each in labelled if _FINAL.search(each.before[-40:])]:
        return finals[-1].value
    if all(each.value == last.value for each in earlier):
        return last.value
    lines_between = earlier[-1].after.partition("\n")[2].strip().count("\n")
    return last.value if last_counts and last.is_last and lines_between else None


def only_value(mentions: Sequence[Mention]) -> float | None:
    """The value of the mentions, if there are some and they agree."""
    values = {each.value for each in mentions}
    return values.pop() if len(values) == 1 else None


def is_one_item(text: str) -> bool:
    """Whether a reply is a single label and its value, in a line or in JSON."""
    return len(re.findall(r"""\w["']? ?:\s*["']?[\w$€£-]""", text)) == 1 and (
        "{" in text or not _SENTENCE_END.search(text.rstrip(". "))
    )
