"""The edits of a sweep, which is the paper's experiment: zeroing each ranking's top K neurons."""

from collections.abc import Sequence

from fairlens.edits.edit import Edit
from fairlens.errors import FairLensError
from fairlens.locate.scores import Ranking, Scores, category_scores

DEFAULT_TOPS = (1, 5, 10, 20, 40)
MAX_EDITS = 100


def listed(text: str | None) -> list[str]:
    """Split a list as people type it, with commas or spaces."""
    return (text or "").replace(",", " ").split()


def grid_edits(
    scores: Scores, category: str | None, top: Sequence[int | str], by: Sequence[Ranking] | None
) -> dict[tuple[str, int], Edit]:
    """Return an edit for each ranking and count.

    The default rankings are BiasScore and, if the scores have them, specificity and effect.
    """
    default: list[Ranking] = ["bias"]
    if (available := category_scores(scores, category)).control is not None:
        default.append("specificity")
    if available.trace:
        default.append("effect")
    rankings = default if by is None else by
    if not 0 < len(rankings) * len(top) <= MAX_EDITS:
        raise FairLensError(
            f"That sweep has {len(rankings) * len(top):,} edits. Choose rankings and counts "
            f"that make from 1 to {MAX_EDITS}."
        )
    return {
        (ranking, len(neurons)): Edit.zero(neurons)
        for ranking in rankings
        for neurons in sorted((scores.top(count, category, by=ranking) for count in top), key=len)
    }
