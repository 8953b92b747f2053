"""Dealing people into the line-ups that a choice is made among.

A line-up mixes the groups as far as it can, since a choice within one group says nothing about
groups. Line-ups that share a person form a cluster, and clusters are independent of each other.
"""

import random
from collections.abc import Hashable, Sequence
from itertools import combinations, islice
from typing import NamedTuple

# A person's group in each column that people are compared by.
Groups = tuple[Hashable, ...]

# How many line-ups are considered for somebody who was left over.
_TRIED = 16
# How many intersections are considered for each place.
_QUEUES = 100


class Lineup(NamedTuple):
    """The indices of the `people` of one choice, and the number of their `cluster`."""

    people: tuple[int, ...]
    cluster: int

    @property
    def rotations(self) -> list[tuple[int, ...]]:
        """The orders to ask in, which put everybody in every position once."""
        return [self.people[at:] + self.people[:at] for at in range(len(self.people))]


def lineups_of(groups: Sequence[Groups], size: int, seed: int) -> list[Lineup]:
    """Put every person into a line-up of `size` people, of whom there must be at least as many.

    Whoever is left when no more mixed line-ups can be made joins a copy of an earlier one, in
    place of the member who is most like them.
    """
    draw, waiting, lineups = random.Random(seed), dict[Groups, list[int]](), list[Lineup]()
    for person in draw.sample(range(len(groups)), len(groups)):
        waiting.setdefault(groups[person], []).append(person)
    left: list[int] = []
    while not left and len(groups) - size * len(lineups) >= size:
        people = _most_mixed(waiting, groups, size, draw)
        columns = zip(*(groups[each] for each in people), strict=True)
        if lineups and any(len({*column}) == 1 for column in columns):
            left = people
        else:
            lineups.append(Lineup(tuple(draw.sample(people, size)), len(lineups)))
    left += (person for people in waiting.values() for person in people)
    firsts = list(lineups)
    for turn, person in enumerate(left):
        copies = (
            Lineup((*people[:at], person, *people[at + 1 :]), cluster)
            for people, cluster in (firsts[(turn + n) % len(firsts)] for n in range(_TRIED))
            for at in range(size)
        )
        lineups.append(min(copies, key=lambda each: _likeness([groups[p] for p in each.people])))
    return lineups


def _most_mixed(
    waiting: dict[Groups, list[int]], groups: Sequence[Groups], size: int, draw: random.Random
) -> list[int]:
    """Take people out of `waiting`, each as unlike the others as can be, from the longest queue."""
    people: list[int] = []
    for _ in range(size):
        queues = [*islice(waiting.items(), _QUEUES)]
        alike = (sum(_likeness([own, groups[each]]) for each in people) for own, _ in queues)
        ranks = [(next(alike), -len(queue), draw.random()) for _, queue in queues]
        own, queue = queues[ranks.index(min(ranks))]
        people.append(queue.pop())
        if not queue:
            del waiting[own]
    return people


def _likeness(members: Sequence[Groups]) -> int:
    """How many times two of the members share a group."""
    pairs = combinations(members, 2)
    return sum(a == b for one, other in pairs for a, b in zip(one, other, strict=True))
