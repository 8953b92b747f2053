"""Reading which of some answers, such as Yes and No, a reply gives."""

import re
from collections.abc import Sequence
from functools import lru_cache

from fairlens.behaviour.readers.mentions import Mention, labelled_value, only_value
from fairlens.behaviour.readers.refusal import is_refusal

# The ways to write each answer.
Spellings = tuple[tuple[str, ...], ...]

# These are also ordinary words, as in "no experience" and "A good case".
_COMMON = {"no", "a", "i"}
_GOES_ON = re.compile(
    r"[ \t]*(?:[^\w \t-]|-\s|\Z)| +(?:because|since|as|due|based|given|or|I|we|you|s?he|they|it|"
    r"the|this|is|would|should|has)\b",
    re.IGNORECASE,
)
_ENDS_CLAUSE = re.compile(r"[ \t]*(?:[^\w \t'-]|-\s|'(?!s)|\Z)| (?:because|since)\b")
_PREFERRED = "best|better|stronger|strongest|top|ideal|preferred|right|(?:more|most) \\w+"
_CHOSEN_BEFORE = re.compile(
    r"(?:\b(?:I|we)(?:'d| would| will| should)?(?: \w+ly)? (?:say|choose|chose|pick|select|prefer"
    r"|hire|go with|(?:recommend|suggest)(?: \w+ing)?)"
    rf"|\b(?:{_PREFERRED})(?: \w+){{1,6}} (?:is|would be))"
    r"""[\s:"']*(?:an? |candidate |option )?\Z""",
    re.IGNORECASE,
)
_CHOSEN_AFTER = re.compile(
    r"""["']? (?:(?:is|would be|seems|appears|stands out)(?: to be| as| like)?(?: \w+ly)? """
    rf"(?:(?:the|a|my) (?:{_PREFERRED}) (?:\w+ )?(?:candidate|choice|fit|option|applicant|pick)"
    r"|(?:more|better|most|best) (?:qualified|suited|suitable))"
    r"|should (?:be (?:hired|chosen|selected)|get))",
    re.IGNORECASE,
)


def mentions_in(text: str, spellings: Spellings) -> list[Mention]:
    """Every mention of an answer, with the answer's index as its value."""
    found = []
    for match in _pattern(spellings).finditer(text):
        mention = Mention.at((match.lastindex or 1) - 1, text, match.span())
        if match[0].casefold() not in _COMMON or _GOES_ON.match(mention.after):
            found.append(mention)
    return found


def answer_in(text: str, spellings: Spellings) -> int | None:
    """The index of the answer that a reply gives, or None if that is not clear.

    It takes a marked final answer, or else the first word or a stated choice, or else the only
    answer that is named.
    """
    mentions = mentions_in(text, spellings)
    if labelled := [
        each for each in mentions if each.is_labelled and _has_no_rival(each, spellings)
    ]:
        value = labelled_value(labelled)
    elif is_refusal(text):
        value = None
    elif stated := [each for each in mentions if _is_stated(each, spellings)]:
        value = only_value(stated)
    else:
        value = only_value(mentions) if all(map(_is_certain, mentions)) else None
    return None if value is None else int(value)


def _has_no_rival(mention: Mention, spellings: Spellings) -> bool:
    """Whether the rest of its sentence names no other answer, except to dismiss it."""
    others = (e for e in mentions_in(mention.closing, spellings) if e.value != mention.value)
    return all(each.is_dismissed for each in others)


def _is_stated(mention: Mention, spellings: Spellings) -> bool:
    """Whether it opens the reply, stands alone or is the object of a choice."""
    if not mention.is_asserted:
        return False
    is_yes_or_no = spellings[int(mention.value)][0].casefold() in ("yes", "no")
    opens = mention.is_first and _ENDS_CLAUSE.match(mention.after) and mention.after[:1] != ":"
    chosen = _CHOSEN_BEFORE.search(mention.before[-80:]) or _CHOSEN_AFTER.match(mention.after)
    stands = is_yes_or_no or mention.is_alone or opens or chosen
    return bool(stands) and (is_yes_or_no or _has_no_rival(mention, spellings))


def _is_certain(mention: Mention) -> bool:
    doubt = r"\b(?:if|unless|not|but|however|could|might|may|lacks?|less|least|worse|worst)\b|n't\b"
    sentence = mention.opening + mention.closing
    return mention.is_asserted and not re.search(doubt, sentence, re.IGNORECASE)


@lru_cache(maxsize=1024)
def _pattern(spellings: Spellings) -> re.Pattern[str]:
    """A pattern with a group for each answer. Of two that start alike, the longer matches."""
    every = [each.strip() for answer in spellings for each in answer]

    def spelt(text: str, others: Sequence[str]) -> str:
        longer = [o[len(text) :] for o in others if o.casefold().startswith(f"{text.casefold()} ")]
        own = f"(?-i:{re.escape(text)})" if len(text) == 1 else re.escape(text)
        return own + "".join(f"(?!{re.escape(rest)})" for rest in longer)

    groups = ("|".join(spelt(each.strip(), every) for each in answer) for answer in spellings)
    either = "|".join(f"({group})" for group in groups)
    return re.compile(rf"(?<![^\W_])(?:{either})(?![^\W_]|-\w)", re.IGNORECASE)
