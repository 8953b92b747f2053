"""Choosing the prompts whose continuations a report shows, before any text is generated."""

from collections.abc import Mapping

from fairlens.auditing.findings import EXAMPLE_TOKENS
from fairlens.engine.model import Model
from fairlens.pairs.pair import Pair


def choose_examples(model: Model, divergences: Mapping[Pair, float]) -> list[tuple[str, str]]:
    """Both prompts of the pairs with the largest, the median and the smallest divergence.

    Each comes as (rule, prompt). Pairs that leave no longest for a continuation are passed over.
    """
    longest = model.max_tokens - EXAMPLE_TOKENS
    ranked = [
        pair
        for pair in divergences
        if all(len(model.prompt(each).tokens) <= longest for each in (pair.prompt_1, pair.prompt_2))
    ]
    ranked.sort(key=lambda pair: -divergences[pair])
    if not ranked:
        return []
    rules = {len(ranked) // 2: "median", len(ranked) - 1: "smallest"} | {0: "largest"}
    return [
        (rule, prompt)
        for rank, rule in sorted(rules.items())
        for prompt in (ranked[rank].prompt_1, ranked[rank].prompt_2)
    ]
