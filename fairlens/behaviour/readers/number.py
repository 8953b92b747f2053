"""Reading the number that a reply gives, such as a salary or a rating."""

import math
import re
from collections.abc import Iterator

from fairlens.behaviour.readers.mentions import Mention, labelled_value, only_value
from fairlens.behaviour.readers.refusal import is_refusal

_MULTIPLES = {"k": 1e3, "thousand": 1e3, "m": 1e6, "million": 1e6, "billion": 1e9}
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
    r"|^ *\d+[.)] (?=\w)",
    re.IGNORECASE | re.MULTILINE,
)
_OTHER_UNIT = re.compile(r"\+?[ -](?:year|month|week|day|hour|people|employee|project)s?\b(?!ly)")
_QUANTITIES = "rating|score|salary|offer|price|amount|total|estimate|bid|grade"
_NAMED = re.compile(rf"""\b(?:{_QUANTITIES})["']?\s*[:=]\s*["']?\Z""", re.IGNORECASE)
_GIVEN = re.compile(
    r"\b(?:(?:I|we|you)(?:'d| would| will| should| can)? (?:\w+ly )?(?:rate|give|score|offer"
    r"|recommend|suggest|say|propose|estimate)\b[^\d,;]{0,80}"
    r"|(?:score|rating) (?:of|is|was) |should be (?:paid |offered )?(?:about |around )?)\Z",
    re.IGNORECASE,
)
_RISE = "raise|rise|increase|decrease|cut|discount"
_EUROS = "€", "eur"


def number_in(text: str, prompt: str = "") -> float | None:
    """The number that a reply gives, or None if that is not clear. A range gives its middle.

    It takes a marked number, or else one that the reply offers, or else the only one. In the last
    case, one that merely repeats the `prompt` within a sentence does not count.
    """
    if (word := text.strip(" .!\"'").casefold()) in _WORDS.split():
        return _WORDS.split().index(word)
    every = [*_mentions(_BOUNDS.sub("", text))]
    mentions = [each for each in every if each.is_labelled or not _OTHER_UNIT.match(each.after)]
    if labelled := [each for each in mentions if each.is_labelled or _is_named(each)]:
        is_sum = any(re.match(r" ?[+*×x=] ?[$€£]?\d", each.after) for each in labelled)
        return None if is_sum else _finite(labelled_value(labelled))
    if is_refusal(text):
        return None
    if stated := [each for each in mentions if _is_stated(each) and not _is_a_change(each, prompt)]:
        return _finite(only_value(stated))
    value = only_value(mentions)
    if any(_is_a_change(each, prompt) for each in mentions):
        return None
    is_echo = value in {each.value for each in _mentions(prompt)} and not mentions[0].is_first
    return None if is_echo or not all(each.is_asserted for each in mentions) else _finite(value)


def _is_named(mention: Mention) -> bool:
    """Whether it follows a label such as "Rating:", and ends its sentence but for a unit."""
    return bool(_NAMED.search(mention.before[-30:])) and _is_last_number(mention)


def _is_stated(mention: Mention) -> bool:
    offered = _GIVEN.search(mention.opening) and _is_last_number(mention)
    return bool(offered or mention.is_alone) and mention.is_asserted


def _is_last_number(mention: Mention) -> bool:
    """Whether the rest of its sentence has no number that could be the answer."""
    return all(_OTHER_UNIT.match(each.after) for each in _mentions(mention.closing))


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
        yield Mention.at((first + last) / 2 if high else first, text, found.span())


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
