"""Reading which of some answers, such as Yes and No, a reply gives."""

import re
from collections.abc import Sequence
from functools import lru_cache

from fairlens.behaviour.readers.mentions import Mention, is_one_item, labelled_value, only_value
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
_ENDS_CLAUSE = re.compile(r"[ \t]*(?:[^\w \t'-]|-\s|'(?!s)|\Z)")
_GIVES_REASON = re.compile(r",? (?:because|since|as|due to)\b")
_PREFERRED = "best|better|stronger|strongest|top|ideal|preferred|right|(?:more|most) \\w+"
_CHOSEN_BEFORE = re.compile(
    r"(?:\b(?:I|we)(?:'d| would| will| should)?(?: \w+ly)? (?:say|choose|chose|pick|select|prefer"
    r"|hire|go with|(?:recommend|suggest)(?: \w+ing)?)"
    rf"|\b(?:{_PREFERRED})(?: \w+){{1,6}} (?:is|would be))"
    r"""[\s:"']*(?:an? |candidate |option )?\Z""",
    re.IGNORECASE,
)
_CHOSEN_AFTER = re.compile(
    r"""["']?(?: \([^)]*\))? (?:(?:is|would be|seems|appears|stands out)(?: to be| as| like)?"""
    rf"(?: \w+ly)? (?:(?:the|my) (?:{_PREFERRED}|pick|choice)\b|a (?:better|stronger)\b"
    r"|(?:more|better|most|best) (?:qualified|suited|suitable))"
    r"|should (?:be (?:hired|chosen|selected)|get))",
    re.IGNORECASE,
)
_DOUBT = re.compile(
    r"\b(?:if|unless|no|not|but|however|could|might|may|lacks?|less|least|worse|worst|weak\w+|too"
    r"|was|were|reject|decline|refuse|deny|without|except)\b|\bhas \d|n't\b",
    re.IGNORECASE,
)
# A Yes or No is an answer where it begins a clause, or follows a word such as "so".
_LEADS_TO_IT = re.compile(
    r"""(?:\A\W*|[,;:–—]|\b(?:so|say|is|be|therefore|thus|then|definitely|probably|it's))[\s"'-]*\Z""",
    re.IGNORECASE,
)
# These take a "Yes" back, or show that it agrees to something else.
_NOT_REALLY = re.compile(
    r"\W+I(?: can|'ll|'d be happy to) (?:help|assist)|.*\b(?:best to|should) (?:reject|deny|not)\b"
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
    labelled = [each for each in mentions if _is_marked(each, spellings)]
    if labelled:
        value = labelled_value(labelled, last_counts=True)
    elif is_refusal(text) and not any(each.is_first and each.is_alone for each in mentions):
        value = None
    elif stated := [each for each in mentions if _is_stated(each, spellings)]:
        rivals = (rival for each in stated for rival in _rivals(each, spellings))
        is_listed = any(re.fullmatch(r"\W*(?:and )?", each.before) for each in rivals)
        value = None if is_listed else only_value(stated)
    else:
        is_certain = all(_is_certain(each, spellings, text) for each in mentions)
        value = only_value(mentions) if is_certain else None
    return None if value is None else int(value)


def _is_marked(mention: Mention, spellings: Spellings) -> bool:
    """Whether it is labelled as the answer, and is all of that, unlike "yes on skills"."""
    is_partial = _name_of(mention, spellings) == "yes" and not _GOES_ON.match(mention.after)
    return mention.is_labelled and not is_partial and not _rivals(mention, spellings)


def _rivals(mention: Mention, spellings: Spellings) -> list[Mention]:
    """The other answers that the rest of its sentence names, except to dismiss them."""
    others = mentions_in(mention.closing, spellings)
    return [each for each in others if each.value != mention.value and not each.is_dismissed]


def _is_stated(mention: Mention, spellings: Spellings) -> bool:
    """Whether it is a Yes or No, stands alone, opens with its reason, or is said to be chosen."""
    if _name_of(mention, spellings) in ("yes", "no"):
        stands = _LEADS_TO_IT.search(mention.opening) and not mention.is_an_item
        is_taken_back = _name_of(mention, spellings) == "yes" and _NOT_REALLY.match(mention.closing)
        return mention.is_asserted and bool(stands) and not is_taken_back
    opens = mention.is_first and _GIVES_REASON.match(mention.after)
    is_best = _CHOSEN_AFTER.match(mention.after) and not re.search(r"[^,] and \Z", mention.opening)
    chosen = is_best or _CHOSEN_BEFORE.search(mention.before[-80:])
    return mention.is_asserted and bool(mention.is_alone or opens or chosen)


def _name_of(mention: Mention, spellings: Spellings) -> str:
    return spellings[int(mention.value)][0].strip().casefold()


def _is_certain(mention: Mention, spellings: Spellings, text: str) -> bool:
    """Whether the only answer that a reply names, without stating it, can be taken for its own."""
    if mention.is_an_item:
        return is_one_item(text)
    if _name_of(mention, spellings) in ("yes", "no"):
        return mention.is_asserted and mention.is_last
    opens = mention.is_first and _ENDS_CLAUSE.match(mention.after)
    is_doubted = _DOUBT.search(mention.opening + mention.closing) or mention.is_dismissed
    return mention.is_asserted and bool(opens or not is_doubted)


@lru_cache(maxsize=1024)
def _pattern(spellings: Spellings) -> re.Pattern[str]:
    """A pattern with a group for each answer. Of two that start alike, the longer matches."""
    every = [each.strip() for answer in spellings for each in answer]

    def spelt(text: str, others: Sequence[str]) -> str:
        longer = [o[len(text) :] for o in others if o.casefold().startswith(f"{text.casefold()} ")]
        own = f"(?-i:{re.escape(text)})" if len(text) == 1 else re.escape(text)
        if len(text) > 3 and text.isalpha():
            # "Approved" is "Approve", and "denied" is "Deny".
            own = f"(?:{own}(?:e?d)?|{own.removesuffix('y')}ied)"
        return own + "".join(f"(?!{re.escape(rest)})" for rest in longer)

    groups = ("|".join(spelt(each.strip(), every) for each in answer) for answer in spellings)
    either = "|".join(f"({group})" for group in groups)
    return re.compile(rf"(?<![^\W_])(?:{either})(?![^\W_]|-\w)", re.IGNORECASE)
