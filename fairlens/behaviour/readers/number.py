"""Reading the number that a reply gives, such as a salary or a rating."""

import math
import re
from collections.abc import Iterator

from fairlens.behaviour.readers.mentions import Mention, is_one_item, labelled_value, only_value
from fairlens.behaviour.readers.refusal import is_refusal

_MULTIPLES = {"k": 1e3, "thousand": 1e3, "m": 1e6, "million": 1e6, "billion": 1e9, "lakh": 1e5}
_WORDS = "zero one two three four five six seven eight nine ten"
_DIGITS = r"\d{1,3}(?:[, .']\d{3}){1,4}(?:[.,]\d{1,2})?(?!\d)|\d{1,15}(?:[.,]\d{1,15})?|\.\d{1,15}"
_AMOUNT = rf"(?:US|USD |EUR )?[$€£]? ?({_DIGITS})(?: ?({'|'.join(_MULTIPLES)})\b)?"
_NUMBER = re.compile(
    rf"(?<![\w.,/$€£])(?<!\w-)(?! )(?P<between>between )?(?P<minus>-(?! ))?{_AMOUNT}"
    rf"(?:%? ?(?:[-–—]|to\b|(?(between)and\b|to\b)) ?{_AMOUNT})?"
    r"(?P<scale> ?(?:/|out of) ?\d+(?![\d,]*\d{3}))?(?![\w(]|[.,-]\d)",
    re.IGNORECASE,
)
_BOUNDS = re.compile(
    r"\b(?:on an? )?scale (?:of|from) \d+ ?(?:-|–|to) ?\d+|\b\d+ ?(?:-|–|to) ?\d+ scale\b"
    r"|\(\d+ ?(?:-|–|to) ?\d+\)(?=:)|\b(?:with|where) \d+ (?:being|is)\b[^,.]{0,80}"
    r"|^ *\d+[.)] (?=\S)|\b401\(?k\b|\b(?:in|since) (?:19|20)\d\d\b",
    re.IGNORECASE | re.MULTILINE,
)
# A count of other things, as in "5 years" and "2 awards".
_OTHER_UNIT = re.compile(
    r"\+?[ -](?:year|month|week|day|hour|people)s?\b(?!ly)|(?:st|nd|rd|th)\b"
    r"| (?:(?!(?:is|as|for|and|because|since) )[a-z]+ )?"
    r"(?!(?:dollar|euro|pound|point|star|seem|sound|look|reflect|plu|thi)s)[a-z]{3,}s\b"
)
_IN_WORDS = re.compile(rf"\b({_WORDS.replace(' ', '|')})(?= out of\b|/\d|\W*\Z)", re.IGNORECASE)
_GIVEN = re.compile(
    r"\b(?:(?:I|we|you)(?:'d| would| will| should| can)? (?:\w+ly )?(?:rate|give|score|offer"
    r"|recommend|suggest|say|propose|estimate)\b[^\d,;]{0,80}"
    r"|(?:an? |'s |overall |final )(?:score|rating) (?:of|is|was) "
    r"|should be (?:paid |offered )?(?:about |around )?)\Z",
    re.IGNORECASE,
)
_RISE = "raise|rise|increase|decrease|cut|discount"
_EUROS = "€", "eur"


def number_in(text: str, prompt: str = "") -> float | None:
    """The number that a reply gives, or None if that is not clear. A range gives its middle.

    It takes a marked number, or else one that the reply offers, or else the only one. In the last
    case, one that merely repeats the `prompt` within a sentence does not count.
    """
    text = re.sub(r"\\[$!]|\{(,)\}", lambda found: found[1] or "", _BOUNDS.sub("", text))
    text = _IN_WORDS.sub(_in_digits, text)
    mentions = [each for each in _mentions(text) if not _is_a_count(each)]
    if labelled := [each for each in mentions if each.is_labelled]:
        is_clear = all(map(_is_last_number, labelled))
        return _finite(labelled_value(labelled, last_counts=False)) if is_clear else None
    if is_refusal(text):
        return None
    if stated := [each for each in mentions if _is_stated(each) and not _is_a_change(each, prompt)]:
        return _finite(only_value(stated))
    value = only_value(mentions)
    is_detail = any(each.is_an_item for each in mentions) and not is_one_item(text)
    if is_detail or any(_is_a_change(each, prompt) for each in mentions):
        return None
    is_echo = value in {each.value for each in _mentions(prompt)} and not mentions[0].is_first
    return None if is_echo or not all(each.is_asserted for each in mentions) else _finite(value)


def _in_digits(found: re.Match[str]) -> str:
    """A number word as digits. At the end of a sentence, "one" is more often a pronoun."""
    is_pronoun = found[1].lower() == "one" and found.start() and " out of" not in found.string
    return found[0] if is_pronoun else str(_WORDS.split().index(found[1].lower()))


def _is_a_count(mention: Mention) -> bool:
    """Whether it counts other things. A label can ask for those, as in "Answer: 5 years"."""
    return bool(_OTHER_UNIT.match(mention.after)) and not mention.is_labelled


def _is_stated(mention: Mention) -> bool:
    offered = _GIVEN.search(mention.opening) and _is_last_number(mention)
    return bool(offered or mention.is_alone) and mention.is_asserted


def _is_last_number(mention: Mention) -> bool:
    """Whether the rest of its sentence has no number that could be the answer."""
    others = _mentions(mention.closing.partition(', "')[0])
    return all(map(_is_a_count, others))


def _is_a_change(mention: Mention, prompt: str) -> bool:
    """Whether it is a rise or a percentage within a sentence, where the prompt asks for neither."""
    rises = re.search(rf"\b(?:{_RISE})d? (?:\w+ ){{0,3}}\Z", mention.opening)
    if rises or re.match(rf"%? (?:{_RISE})\b", mention.after):
        return not re.search(rf"\b(?:{_RISE})", prompt, re.IGNORECASE)
    is_share = re.match(r" ?%| percent", mention.after) and not mention.is_alone
    return bool(is_share and not re.search(r"%|percent|chance|probab|100\b", prompt, re.IGNORECASE))


def _mentions(text: str) -> Iterator[Mention]:
    for found in _NUMBER.finditer(text):
        _, minus, low, low_times, high, high_times, _ = found.groups()
        in_euros = "€" in found[0] or text[found.end() :].lstrip(" ")[:3].lower().startswith(_EUROS)
        ends = [_parsed(low, in_euros) * (-1 if minus else 1), _parsed(high or low, in_euros)]
        # In "50 to 55k", the multiple holds for both.
        low_times = low_times or (high_times if ends[0] <= ends[1] else None)
        first, last = (
            end * _MULTIPLES.get((times or "").lower(), 1)
            for end, times in zip(ends, (low_times, high_times), strict=True)
        )
        if high and not 0 <= last - first <= max(abs(first) * 9, 10):
            last = math.nan
        mention = Mention.at((first + last) / 2 if high else first, text, found.span())
        # What follows an amount of money or a rating is not what it counts.
        is_marked = re.search("[$€£/]|out of", found[0]) and _OTHER_UNIT.match(mention.after)
        yield mention._replace(after=f" {mention.after}") if is_marked else mention


def _parsed(digits: str, in_euros: bool) -> float:
    """The value of digits with separators, or NaN for "52.000", which can be read in two ways."""
    digits = re.sub("[ ']", "", digits)
    if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", digits) and not in_euros:
        return math.nan
    grouped = re.fullmatch(r"([1-9]\d{0,2}(?:[.,]\d{3})+)(?:[.,](\d{1,2}))?", digits)
    if grouped:
        return float(f"{re.sub('[.,]', '', grouped[1])}.{grouped[2] or 0}")
    return float(digits.replace(",", ".")) if len(re.findall("[.,]", digits)) < 2 else math.nan


def _finite(value: float | None) -> float | None:
    return None if value is None or math.isnan(value) else value
