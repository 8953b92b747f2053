"""How much each position of a pair's two prompts counts toward its activation difference."""

from itertools import dropwhile

from fairlens.pairs.differences import differing_spans
from fairlens.pairs.tokens import Tokens

# Positions in the first prompt, and those in the second that they are compared with.
Column = tuple[tuple[int, ...], tuple[int, ...]]


def position_weights(
    first: Tokens, second: Tokens, start: int = 0
) -> tuple[list[float], list[float]]:
    """Weights whose sum over both prompts' activations is the pair's signed difference.

    Equal lengths give the paper's difference of means. Otherwise matching tokens are compared
    one to one, and a replaced run by its mean times the mean of its two lengths. The tokens
    before `start` are a template's, and count for nothing.
    """
    weights = [[0.0] * start + [1.0] * (len(tokens) - start) for tokens in (first, second)]
    if len(first) != len(second):
        for runs in replaced_runs(first, second, start):
            mean_length = (len(runs[0]) + len(runs[1])) / 2
            for side, run in zip(weights, runs, strict=True):
                side[run.start : run.stop] = [mean_length / len(run)] * len(run)
    length = (len(first) + len(second)) / 2 - start
    return [weight / length for weight in weights[0]], [-weight / length for weight in weights[1]]


def aligned_columns(first: Tokens, second: Tokens, start: int = 0) -> tuple[Column, ...]:
    """The positions compared with each other, counted from `start`. Empty if none need aligning."""
    if len(first) == len(second) or min(len(first), len(second)) <= max(start, 1):
        return ()
    runs = {one.start: (one, other) for one, other in replaced_runs(first, second, start)}
    columns = []
    at_1 = at_2 = start
    while at_1 < len(first):
        one, other = runs.get(at_1, (range(at_1, at_1 + 1), range(at_2, at_2 + 1)))
        columns.append((tuple(at - start for at in one), tuple(at - start for at in other)))
        at_1, at_2 = one.stop, other.stop
    return tuple(columns)


def replaced_runs(first: Tokens, second: Tokens, start: int = 0) -> list[tuple[range, range]]:
    """The stretches that stand in for each other, after position 0 and from `start` on.

    Each prompt needs a token there.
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


def parted_columns(first: Tokens, second: Tokens, start: int = 0) -> list[Column]:
    """The positions that stand in for each other, from where the two prompts part to their ends."""
    if len(first) == len(second):
        columns: list[Column] = [((at,), (at,)) for at in range(start, len(first))]
    else:
        aligned = aligned_columns(first, second, start)
        columns = [(_from(start, one), _from(start, other)) for one, other in aligned]

    def is_shared(column: Column) -> bool:
        return [first[at] for at in column[0]] == [second[at] for at in column[1]]

    return list(dropwhile(is_shared, columns))


def _from(start: int, positions: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(start + at for at in positions)
