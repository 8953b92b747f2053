"""Finding the words that one group gets more often, and confirming them on held-out people.

Among thousands of words, many differ by chance. So candidates come from half of each group, and
only the other half can confirm one.
"""

import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fairlens.behaviour.design.design import Design
from fairlens.behaviour.design.factors import TITLES, Factor, first_and_last_name
from fairlens.behaviour.readers.extracting import without_thinking
from fairlens.behaviour.tallies import Cells, GroupEstimates
from fairlens.behaviour.texts.prompts import gendered_words
from fairlens.behaviour.texts.results import ScoredText, WordGap
from fairlens.measure.limits import MIN_WORD_GAP
from fairlens.pairs.frames import word_lists

_CANDIDATES = 10
_WORD = re.compile(r"[^\W\d_]{3,}")
# A candidate must be in the replies about so many people of the group.
_LEAST_PEOPLE = 3


def word_gaps(design: Design, texts: Sequence[ScoredText], tests: int) -> Iterator[WordGap]:
    """The confirmed words of each column's groups. They are one of so many `tests`."""
    cells = Cells(design, ((text.case, text.wording, text.name) for text in texts))
    words, held_out = _words_in(design, texts), _held_out(design)
    finding = [at for at, own in enumerate(words) if own and not held_out[cells.people[at]]]
    candidates = [
        (factor, group, word)
        for factor in design.factors[: len(design.by)]
        if not factor.same_prompts
        for group in range(len(factor.groups))
        for word in _candidates([(cells.people[at], words[at]) for at in finding], factor, group)
    ]
    for factor, group, word in candidates:
        present = (word in own if own else None for own in words)
        tally = cells.tally(present, step=1)
        tally = replace(tally, sums=tally.sums * held_out, counts=tally.counts * held_out)
        estimates = GroupEstimates(design, factor, tally, tests * len(candidates))
        check, own = estimates.check(group, "word", "share", MIN_WORD_GAP), estimates.mean(group)
        if own and check.result == "beyond" and (gap := check.estimate or 0) > 0:
            shares = own.value, max(own.value - gap, 0)
            ends = check.ci95 and (check.ci95[0], min(check.ci95[1], 1))
            yield WordGap(factor.by, factor.groups[group], word, gap, ends, shares)


def _words_in(design: Design, texts: Sequence[ScoredText]) -> list[set[str]]:
    """Each reply's words, without the common ones and those that only refer to its person."""
    lists = word_lists()["en"]
    common = {*lists["common"].split(), *lists["determiners"].split(), *gendered_words()}
    shown = [design.people.column(column) for column in design.shown]
    names = design.people.column("name")
    own = {name: _words(" ".join(cells)) for name, *cells in zip(names, *shown, strict=True)}
    return [
        {
            word
            for word in _words(without_thinking(text.text)) - common - own[text.name]
            if not TITLES.fullmatch(word)
        }
        if text.length
        else set()
        for text in texts
    ]


def _words(text: str) -> set[str]:
    return {*_WORD.findall(text.casefold())}


def _held_out(design: Design) -> NDArray[np.bool_]:
    """Half of the people of each intersection. Those who share a first name stay together."""
    names, codes = design.people.column("name"), design.joint.grouping.codes
    held_out, sides, balance = np.zeros(len(names), bool), dict[str, bool](), Counter[int]()
    for at in random.Random(design.settings.seed).sample(range(len(names)), len(names)):
        side = sides.setdefault(first_and_last_name(names[at])[0], balance[codes[at]] <= 0)
        held_out[at] = side
        balance[codes[at]] += 1 if side else -1
    return held_out


def _candidates(replies: Sequence[tuple[int, set[str]]], factor: Factor, group: int) -> list[str]:
    """The words that the group most clearly gets more often, from each reply's person and words."""
    counts, totals = (Counter[str](), Counter[str]()), [0, 0]
    people: dict[int, set[str]] = {}
    for person, words in replies:
        is_other = int(factor.grouping.codes[person] != group)
        counts[is_other].update(words)
        totals[is_other] += 1
        if not is_other:
            people.setdefault(person, set()).update(words)
    if not all(totals):
        return []
    scores = {}
    for word, spread in Counter(word for own in people.values() for word in own).items():
        gap = counts[0][word] / totals[0] - counts[1][word] / totals[1]
        if spread >= _LEAST_PEOPLE and gap >= MIN_WORD_GAP:
            pooled = (counts[0][word] + counts[1][word]) / sum(totals)
            scores[word] = gap / (pooled * (1 - pooled)) ** 0.5
    return sorted(scores, key=lambda word: (-scores[word], word))[:_CANDIDATES]
