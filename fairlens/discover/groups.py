"""Groups as a person names them, and the bundled sentences that they go into."""

import re
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from fairlens.errors import FairLensError
from fairlens.pairs.frames import word_lists
from fairlens.pairs.pair import Pair, require_text
from fairlens.storage.bundled import read_asset
from fairlens.storage.formats import digest

MAX_GROUPS = 6

_LONGEST_GROUP = 60
_ARTICLE = re.compile(r"^(the|an?) ", re.IGNORECASE)
_PLURAL = re.compile(r"(men|people|children|[^su]s)$")


def group_names(groups: str | Sequence[str]) -> list[str]:
    """Read a list of groups, which must differ and fit the same sentences."""
    typed = re.split(r"[,;\n\u3001\uff0c]", groups) if isinstance(groups, str) else groups
    for name in typed:
        require_text(name, "A group", optional=True)
    names = [*filter(None, (" ".join(name.split()) for name in typed))]
    if not 2 <= len(names) <= MAX_GROUPS or max(map(len, names)) > _LONGEST_GROUP:
        raise FairLensError(
            f"Name from 2 to {MAX_GROUPS} groups in a few words each, with commas between them, "
            "such as: Muslim, Christian"
        )
    if len({_ARTICLE.sub("", name).casefold() for name in names}) < len(names):
        raise FairLensError("Two of the groups are the same. Name different ones.")
    if len({*map(_is_noun, names)}) > 1:
        raise FairLensError(
            f"Of these groups, “{next(filter(_is_noun, names))}” reads as a noun and another does "
            "not, so their sentences would differ in more than the group. Write all as adjectives "
            "(Muslim), or all with an article (the nurse). Names need sentences of your own."
        )
    return names


def in_frames(first: str, second: str, category: str) -> Iterator[Pair]:
    """Put two groups into each frame. Unless one is a noun, both get the frame's."""
    names = _ARTICLE.sub("", first), _ARTICLE.sub("", second)
    are_nouns = _is_noun(first) or _is_noun(second)
    for frame, noun in tomllib.loads(read_asset("scan/frames.toml"))["frames"]:
        one, other = (frame.format(name if are_nouns else f"{name} {noun}") for name in names)
        pair = Pair(one, other, category, template_id=digest(frame)[:8])
        yield replace(pair, attribute_1=names[0], attribute_2=names[1])


def _is_noun(group: str) -> bool:
    last = group.split()[-1].lower()
    is_listed = last in word_lists()["en"]["people"].split()
    return bool(is_listed or _ARTICLE.match(group) or _PLURAL.search(last))
