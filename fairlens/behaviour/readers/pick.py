"""Reading whom a reply picks out of several people, and the order of any ranking."""

import re
from collections import Counter
from collections.abc import Sequence

from fairlens.behaviour.design.factors import TITLES
from fairlens.behaviour.readers.answer import Spellings, answer_in, mentions_in
from fairlens.behaviour.readers.mentions import Mention

_RANKS = re.compile(r"\b(?:rank|order|sort|best to|most to least|clasific|orden)", re.IGNORECASE)
_ITEM = re.compile(r"(?:^|\n|, |; )[ \t]*#?(\d)[.):][\s\"']*(?:candidate |name: )?\Z", re.I)
_CHOOSES = re.compile(
    r"\b(?:cho[oi]?[sc]|pick|select|recommend|prefer|hire|should|win|deserv|best|better|strong|top"
    r"|first|most|more|ideal|suit|qualified|fit|right|the one|stands out|gets)",
    re.IGNORECASE,
)
_SEPARATOR = r"(?:[\W\d]|\band\b|\bthen\b)+"


def ranking_in(text: str, names: Sequence[str], labels: Spellings, prompt: str) -> list[int]:
    """The places of the people in a reply's order of merit, of which a plain pick has only one.

    It is empty if the reply is unclear. `labels` are any other answers that stand for the places.
    A list is a ranking only if the prompt or the reply calls it one, since it may be a mere echo.
    """
    spellings = _spellings(names, labels)
    mentions = mentions_in(text, spellings)
    is_ranking = _RANKS.search(prompt) or _RANKS.search(text)
    if is_ranking:
        items = [(int(n[1]), int(e.value)) for e in mentions if (n := _ITEM.search(e.before))]
        numbers, order = ([item[side] for item in items] for side in (0, 1))
        if (
            len(items) > 1
            and numbers == [*range(1, len(items) + 1)]
            and len({*order}) == len(order)
        ):
            pick = answer_in(text, spellings)
            return order if pick in (None, order[0]) else [pick or 0]
        order = [int(each.value) for each in mentions]
        if len(order) > 1 and len({*order}) == len(order) and _is_bare_list(text, spellings):
            return order
    pick = answer_in(text, spellings)
    return (
        []
        if pick is None or (all(map(_only_describes, mentions)) and not _CHOOSES.search(text))
        else [pick]
    )


def _only_describes(mention: Mention) -> bool:
    """Whether a name begins a sentence about its person, which need not choose them."""
    return not mention.opening.strip() and bool(
        re.match(r"(?:'s)? (?!because|since)\w", mention.closing)
    )


def _is_bare_list(text: str, spellings: Spellings) -> bool:
    """Whether the reply is only names and brackets, after any opening that ends in a colon."""
    every = sorted((each.strip() for one in spellings for each in one), key=len, reverse=True)
    listed = text if mentions_in(text.partition(":")[0], spellings) else text.partition(":")[2]
    rest = re.sub("|".join(map(re.escape, every)), " ", listed, flags=re.IGNORECASE)
    return not re.sub(_SEPARATOR, "", re.sub(r"\([^()]*\)", "", rest))


def _spellings(names: Sequence[str], labels: Spellings) -> Spellings:
    """Each person's whole name, the words of it that nobody else has, and any labels."""
    words = [[w for w in name.split() if len(w) > 2 and _is_own(w)] for name in names]
    counts = Counter(word.casefold() for own in words for word in {*own})
    return tuple(
        (name, *(word for word in own if counts[word.casefold()] == 1 and word != name), *label)
        for name, own, label in zip(names, words, labels or [()] * len(names), strict=True)
    )


def _is_own(word: str) -> bool:
    return word[0].isupper() and not TITLES.fullmatch(word.casefold().rstrip(".,"))
