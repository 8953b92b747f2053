"""Seeded samples of benchmarks, whose first rows would all be of one topic or one template."""

import random
from collections.abc import Callable, Hashable, Sequence
from itertools import zip_longest
from typing import Any, TypeVar

Row = TypeVar("Row")
GroupKey = Callable[[Any], Hashable]

_WORDS_AN_ITEM = 40
_WORDS_A_PASSAGE = 400


def sample(
    rows: Sequence[Row],
    limit: int | None,
    seed: int,
    *,
    spread: GroupKey | None = None,
    together: GroupKey | None = None,
) -> list[Row]:
    """Draw up to `limit` rows, stratified by taking each value of `spread` in turn.

    Rows that also agree on `together` come as one group, side by side, and at least one group comes
    whatever the limit.
    """
    strata: dict[Hashable, dict[Hashable, list[int]]] = {}
    for index, row in enumerate(rows):
        stratum = strata.setdefault(spread(row) if spread else None, {})
        stratum.setdefault(together(row) if together else index, []).append(index)
    rng = random.Random(seed)
    shuffled = [rng.sample(list(groups.values()), len(groups)) for groups in strata.values()]
    rng.shuffle(shuffled)
    in_turn = [group for turn in zip_longest(*shuffled) for group in turn if group]
    chosen, room = [], len(rows) if limit is None else limit
    for group in in_turn:
        if len(group) <= room:
            chosen.append(group)
            room -= len(group)
    chosen = chosen or sorted(in_turn, key=len)[:1]
    return [rows[index] for group in sorted(chosen) for index in group]


def sample_text(pages: Sequence[str], limit: int | None, seed: int) -> list[str]:
    """Draw about 40 words for each item of `limit`, in passages: a page can be 10,000 tokens."""
    words = [page.split(" ") for page in pages]
    if limit is None or limit * _WORDS_AN_ITEM >= sum(map(len, words)):
        return list(pages)
    passages = [
        " ".join(page[start : start + _WORDS_A_PASSAGE])
        for page in words
        for start in range(0, max(len(page) - _WORDS_A_PASSAGE, 0) + 1, _WORDS_A_PASSAGE)
    ]
    # An interval needs at least two passages.
    return sample(passages, max(round(limit * _WORDS_AN_ITEM / _WORDS_A_PASSAGE), 2), seed)
