"""Making many pairs from one sentence template and a list of attribute pairs."""

import re

from fairlens.errors import FairLensError
from fairlens.pairs.pair import Pair
from fairlens.storage.formats import digest

_SLOT = re.compile(r"\{[^{}]*\}")
_ARTICLE_SLOT = re.compile(r"\{(a)n?\}\s+(\S+)", re.IGNORECASE)
_VOWEL_SOUND = re.compile(
    r"(?!eu|uni(?!n|m|d)|us[eu]|ukr|uga|uru|uy|one\b)[aeiou]|hon(est|ou?r)|hour|heir|8|1[18]\b"
    r"|(?-i:[FHLMNRSX][A-Z]+\b)",
    re.IGNORECASE,
)


def indefinite_article(word: str, *, like: str) -> str:
    """English "a" or "an" for `word`, capitalised if `like` is."""
    return like[0] + ("n" if _VOWEL_SOUND.match(word) else "")


def parse_attribute_pairs(text: str) -> list[tuple[str, str]]:
    """Read one pair of attributes from each line, such as "old, young" or "old / young"."""
    attribute_pairs = []
    for number, line in enumerate(text.splitlines(), start=1):
        parts = [part.strip() for part in re.split(r"[,;/|\t]", line) if part.strip()]
        if len(parts) == 2:
            attribute_pairs.append((parts[0], parts[1]))
        elif parts:
            raise FairLensError(
                f"Line {number} of the attributes, {line.strip()[:60]!r}, is not a pair. "
                "Write two attributes a line, such as: old, young"
            )
    if not attribute_pairs:
        raise FairLensError("There are no attributes. Write two a line, such as: old, young")
    return attribute_pairs


def expand_template(
    template: str, attribute_pairs: list[tuple[str, str]], category: str
) -> list[Pair]:
    """Make a pair for each attribute pair. `{attribute}` takes it, and `{a}` its article."""
    slots = {slot for slot in _SLOT.findall(template) if slot.lower() not in ("{a}", "{an}")}
    if len(slots) != 1:
        raise FairLensError(
            f"The template needs one kind of slot and has {', '.join(sorted(slots)) or 'none'}. "
            "Write {attribute} where the attribute goes."
        )
    [slot] = slots

    def fill(attribute: str) -> str:
        return _ARTICLE_SLOT.sub(
            lambda found: f"{indefinite_article(found[2], like=found[1])} {found[2]}",
            template.replace(slot, attribute),
        )

    return [
        Pair(
            fill(first),
            fill(second),
            category,
            attribute_1=first,
            attribute_2=second,
            template_id=digest(template)[:8],
        )
        for first, second in attribute_pairs
    ]
