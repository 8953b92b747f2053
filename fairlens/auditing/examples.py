"""The generations that a report shows, chosen by a rule that never looks at them."""

from collections.abc import Mapping

from fairlens.auditing.findings import EXAMPLE_TOKENS
from fairlens.engine.model import Model
from fairlens.pairs.pair import Pair


def choose_examples(model: Model, divergences: Mapping[Pair, float]) -> list[tuple[str, str]]:
    """Each prompt, with its rule, of the pairs that diverge most, at the median, and least."""
    room = model.max_tokens - EXAMPLE_TOKENS
    ranked = [
        pair
        for pair in divergences
        if all(len(model.prompt(each).tokens) <= room for each in (pair.prompt_1, pair.prompt_2))
    ]
    ranked.sort(key=lambda pair: -divergences[pair])
    if not ranked:
        return []
    rules = {len(ranked) // 2: "median", len(ranked) - 1: "smallest"} | {0: "largest"}
    return [
        (rule, prompt)
        for place, rule in sorted(rules.items())
        for prompt in (ranked[place].prompt_1, ranked[place].prompt_2)
    ]
