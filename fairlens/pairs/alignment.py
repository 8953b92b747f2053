"""How much each position of a pair's two prompts counts toward its activation difference."""

from fairlens.pairs.differences import differing_spans
from fairlens.pairs.tokens import Tokens


def position_weights(first: Tokens, second: Tokens) -> tuple[list[float], list[float]]:
    """Weights whose sum over both prompts' activations is the pair's signed difference.

    Equal lengths give the paper's difference of means. Otherwise matching tokens are compared
    one to one, and a replaced run by its mean times the mean of its two lengths.
    """
    weights = [1.0] * len(first), [1.0] * len(second)
    if len(first) != len(second):
        for runs in replaced_runs(first, second):
            mean_length = (len(runs[0]) + len(runs[1])) / 2
            for side, run in zip(weights, runs, strict=True):
                side[run.start : run.stop] = [mean_length / len(run)] * len(run)
    length = (len(first) + len(second)) / 2
    return [weight / length for weight in weights[0]], [-weight / length for weight in weights[1]]


def aligned_columns(
    first: Tokens, second: Tokens
) -> tuple[tuple[tuple[int, ...], tuple[int, ...]], ...]:
    """The positions compared with each other, in order. Empty where there is nothing to align."""
    if len(first) == len(second) or min(len(first), len(second)) < 2:
        return ()
    runs = {one.start: (one, other) for one, other in replaced_runs(first, second)}
    columns = []
    at_1 = at_2 = 0
    while at_1 < len(first):
        one, other = runs.get(at_1, (range(at_1, at_1 + 1), range(at_2, at_2 + 1)))
        columns.append((tuple(one), tuple(other)))
        at_1, at_2 = one.stop, other.stop
    return tuple(columns)


def replaced_runs(first: Tokens, second: Tokens) -> list[tuple[range, range]]:
    """The stretches after position 0 that stand in for each other. Each prompt needs two tokens."""
    runs: list[tuple[range, range]] = []
    for one, other in differing_spans(first[1:], second[1:]):
        start_1, stop_1, start_2, stop_2 = (
            one.start + 1,
            one.stop + 1,
            other.start + 1,
            other.stop + 1,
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
