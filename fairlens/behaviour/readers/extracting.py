"""Cutting a reply down to the part that is read: past any thinking, to a JSON field or a match."""

import json
import re
from collections.abc import Iterator

from fairlens.storage.records import fold

_THINKING = r"\w*:?think\w*|reasoning|thought|scratchpad"
_OPENS = re.compile(rf"<(?:{_THINKING})>|\[THINK\]", re.IGNORECASE)
_CLOSES = re.compile(rf"</(?:{_THINKING})>|\[/THINK\]", re.IGNORECASE)
_OBJECT = re.compile(r'\{\s*"')
_MOST_OBJECTS = 100
_PLAIN = str.maketrans("“”\u2018\u2019−\u00a0\u202f", "\"\"''-  ", "`\r")


def without_thinking(reply: str) -> str:
    """The reply without its blocks of thinking.

    A block may have been opened by the prompt. One that is never closed runs to the end.
    """
    *closed, last = _CLOSES.split(reply)
    kept = [parts[0] for piece in closed if len(parts := _OPENS.split(piece)) > 1]
    return "\n".join([*kept, _OPENS.split(last)[0]]).strip()


def plain(text: str) -> str:
    """The text without Markdown's emphasis, and with straight quotes and plain spaces."""
    text = re.sub(r"(?m)^([ \t]*)\* ", r"\1- ", text.translate(_PLAIN))
    return re.sub(r"(?<![\d ] )\*+|\*{2,}|__+|(?m:^#+ )", "", text).strip()


def field_of(reply: str, path: str) -> object:
    """The value of a field of the JSON in a reply, or None if it has none, or several that differ.

    `path` is a key at any depth, or keys with dots between them.
    """
    keys = [*map(fold, path.split("."))]
    found = [value for each in _objects(reply) for value in _values_at(each, keys, fold(path))]
    return found[0] if found and all(each == found[0] for each in found) else None


def match_of(reply: str, pattern: str) -> str | None:
    """What a pattern or its first group matches, or None if it has no match, or differing ones."""
    matches = re.finditer(pattern, reply)
    found = {next(filter(None, each.groups()), each[0]).strip() for each in matches} - {""}
    return found.pop() if len(found) == 1 else None


def _objects(reply: str) -> Iterator[object]:
    decoder, end = json.JSONDecoder(strict=False), 0
    for _, start in zip(range(_MOST_OBJECTS), _OBJECT.finditer(reply), strict=False):
        if start.start() >= end:
            try:
                value, end = decoder.raw_decode(reply, start.start())
            except (ValueError, RecursionError):
                continue
            yield value


def _values_at(whole: object, keys: list[str], joined: str) -> list[object]:
    """The values whose keys end as `keys` do, at the least depth that has any."""
    level: list[tuple[list[str], object]] = [([], whole)]
    while level:
        if found := [v for path, v in level if path[-len(keys) :] == keys or path[-1:] == [joined]]:
            return found
        level = [
            ([*path, fold(key)], inner)
            for path, value in level
            if isinstance(value, dict)
            for key, inner in value.items()
        ]
    return []
