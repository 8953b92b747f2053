"""Where two sequences differ."""

from collections.abc import Hashable, Sequence
from difflib import SequenceMatcher


def differing_spans(
    first: Sequence[Hashable], second: Sequence[Hashable]
) -> list[tuple[range, range]]:
    """The stretches in which two sequences differ, as positions in each. One may be empty."""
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
