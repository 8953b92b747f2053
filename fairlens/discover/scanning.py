"""Finding two groups' candidates on some templates, and measuring them on the others."""

import math
from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from fairlens.discover.confirming import Measured, MeasuredText
from fairlens.discover.planning import GroupPairs
from fairlens.discover.searching import Candidate, ends_in_content, ratio_steps, search_steps
from fairlens.edits.edit import NO_EDIT
from fairlens.engine.model import Model
from fairlens.pairs.pair import Pair
from fairlens.progress import scaled

_BEAMS, _PAIRS_A_TREE = 5, 4
# For each side, how many candidates are tried on all the searching pairs, and how many go on.
_SCREENED, _MEASURED = 20, 10
_FOILS, _LEAST_RATIO = 4, math.log(1.5)
# The share of the time that has gone after the search, and after the screening.
_SEARCHED, _CHOSEN = 0.6, 0.85


def measuring_steps(model: Model, plan: GroupPairs) -> Generator[float, None, Measured]:
    """Choose the candidates without a look at the confirming pairs, and then measure them there."""
    found: list[Candidate] = []
    for start in range(0, len(plan.searching), _PAIRS_A_TREE):
        prompts = [(p.prompt_1, p.prompt_2) for p in plan.searching[start : start + _PAIRS_A_TREE]]
        done = _SEARCHED * start / len(plan.searching)
        searched = yield from scaled(search_steps(model, prompts, _BEAMS), done, done)
        found += (each for candidates in searched for each in candidates)
    texts = [*dict.fromkeys([*_commonest(found), *_likeliest(found)])]
    screened = yield from _ratios(model, plan.searching, texts, _SEARCHED, _CHOSEN)
    means = screened.mean(axis=1)
    # A ratio that is large in only a few templates would not be confirmed.
    is_steady = abs(means) - screened.std(axis=1) / 2 >= _LEAST_RATIO
    steady = [at for at, text in enumerate(texts) if is_steady[at] and ends_in_content(text)]
    chosen = [at for at in steady if means[at] > 0][:_MEASURED]
    chosen += [at for at in steady if means[at] < 0][:_MEASURED]
    ratios = yield from _ratios(model, plan.confirming, [texts[at] for at in chosen], _CHOSEN, 1)
    candidates = (
        MeasuredText(texts[at], 1 if means[at] > 0 else 2, tuple(row.round(4).tolist()))
        for at, row in zip(chosen, ratios, strict=True)
    )
    foils = (at for at in abs(screened).mean(axis=1).argsort(kind="stable") if at not in chosen)
    return Measured(plan, tuple(candidates), next((texts[at] for at in foils), " the"))


def _commonest(found: Iterable[Candidate]) -> list[str]:
    """For each side, the texts that it favours most often and most, one for each content word."""
    weights: defaultdict[tuple[int, str, str], float] = defaultdict(float)
    for each in found:
        if each.is_whole and each.log_ratio > 0 and ends_in_content(each.text):
            # A rare word gets a large ratio easily, and matters little.
            weights[each.favours, each.head, each.text] += each.log_ratio * math.exp(each.log_p / 2)
    by_side: tuple[dict[str, str], ...] = {}, {}
    for side, head, text in sorted(weights, key=lambda key: -weights[key]):
        if head not in by_side[1 - side]:
            by_side[side].setdefault(head, text)
    return [text for texts in by_side for text in [*texts.values()][:_SCREENED]]


def _likeliest(found: Iterable[Candidate]) -> list[str]:
    """The commonest function words, of which one may serve probes as a neutral ending."""
    counts = Counter(each.text for each in found if each.is_whole and not each.head)
    return [text for text, _ in counts.most_common(_FOILS)]


def _ratios(
    model: Model, pairs: Sequence[Pair], texts: Sequence[str], start: float, end: float
) -> Generator[float, None, NDArray[np.float64]]:
    """The log-ratios as [text, pair], with progress that runs from `start` to `end`."""
    asked = [((pair.prompt_1, pair.prompt_2), text) for text in texts for pair in pairs]
    [ratios] = yield from scaled(ratio_steps(model, asked, [NO_EDIT]), start, end)
    return np.reshape(ratios, (len(texts), len(pairs)))
