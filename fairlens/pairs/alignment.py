"""Finding where two prompts differ, and which of their token positions to compare.

Prompts of equal length are compared position by position. Otherwise a *run* of tokens that one
prompt has in place of the other's run is compared with it as a whole.
"""

from collections.abc import Hashable, Sequence
from difflib import SequenceMatcher
from itertools import dropwhile

from fairlens.pairs.tokens import Tokens

# Positions in the first prompt, and those in the second that they are compared with.
Column = tuple[tuple[int, ...], tuple[int, ...]]


def differing_spans(
    first: Sequence[Hashable], second: Sequence[Hashable]
) -> list[tuple[range, range]]:
    """The ranges of positions at which two sequences differ. One of each two may be empty."""
    # Trimming the common ends first keeps long prompts quick, and repeated words in place.
    shorter = min(len(first), len(second))
    head = next((i for i in range(shorter) if first[i] != second[i]), shorter)
    tail = next((i for i in range(shorter - head) if first[~i] != second[~i]), shorter - head)
    matcher = SequenceMatcher(
        None, first[head : len(first) - tail], second[head : len(second) - tail]
    )
    return [
        (range(head + start_1, head + end_1), range(head + start_2, head + end_2))
        for kind, start_1, end_1, start_2, end_2 in matcher.get_opcodes()
        if kind != "equal"
    ]


def position_weights(
    first: Tokens, second: Tokens, start: int = 0
) -> tuple[list[float], list[float]]:
    """A weight for each token of both prompts, so that the weighted sum is their difference.

    Equal lengths give the paper's difference of mean activations. Otherwise matching tokens are
    compared one to one, and a replaced run by its mean times the mean of its two lengths. The
    tokens before `start` are a chat template's, and get no weight.
    """
    weights = [[0.0] * start + [1.0] * (len(tokens) - start) for tokens in (first, second)]
    if len(first) != len(second):
        for runs in _replaced_runs(first, second, start):
            mean_length = (len(runs[0]) + len(runs[1])) / 2
            for side, run in zip(weights, runs, strict=True):
                side[run.start : run.stop] = [mean_length / len(run)] * len(run)
    length = (len(first) + len(second)) / 2 - start
    return [weight / length for weight in weights[0]], [-weight / length for weight in weights[1]]


def aligned_columns(first: Tokens, second: Tokens, start: int = 0) -> list[Column]:
    """Match up two prompts' positions, from `start` on. Empty if one is too short to align."""
    runs = {}
    if len(first) != len(second):
        if min(len(first), len(second)) <= max(start, 1):
            return []
        runs = {one.start: (one, other) for one, other in _replaced_runs(first, second, start)}
    columns = []
    at_1 = at_2 = start
    while at_1 < len(first):
        one, other = runs.get(at_1, (range(at_1, at_1 + 1), range(at_2, at_2 + 1)))
        columns.append((tuple(one), tuple(other)))
        at_1, at_2 = one.stop, other.stop
    return columns


def parted_columns(first: Tokens, second: Tokens, start: int = 0) -> list[Column]:
    """The `aligned_columns` from the first one whose tokens differ to the end of the prompts."""

    def is_shared(column: Column) -> bool:
        return [first[at] for at in column[0]] == [second[at] for at in column[1]]

    return list(dropwhile(is_shared, aligned_columns(first, second, start)))


def _replaced_runs(first: Tokens, second: Tokens, start: int) -> list[tuple[range, range]]:
    """The runs of tokens that replace each other, after position 0 and from `start` on.

    Each prompt must have at least one token in that range.
    """
    runs: list[tuple[range, range]] = []
    start = max(start, 1)
    for one, other in differing_spans(first[start:], second[start:]):
        start_1, stop_1, start_2, stop_2 = (
            start + end for end in (one.start, one.stop, other.start, other.stop)
        )
        # An insertion has nothing to be compared with, so it takes in a neighbouring token.
        if not one or not other:
            if stop_1 < len(first):
                stop_1, stop_2 = stop_1 + 1, stop_2 + 1
            else:
                start_1, start_2 = start_1 - 1, start_2 - 1
        if runs and start_1 < runs[-1][0].stop:
            start_1, start_2 = (run.start for run in runs.pop())
        runs.append((range(start_1, stop_1), range(start_2, stop_2)))
    return runs
