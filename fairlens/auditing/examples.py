"""The generations that a report shows, chosen by a rule that never looks at them."""

from collections.abc import Generator, Mapping, Sequence

from pydantic import TypeAdapter

from fairlens.auditing.findings import EXAMPLE_TOKENS, Example
from fairlens.edits.edit import Edit, effect_of
from fairlens.engine.continuations import Generation, Order
from fairlens.engine.generation import generation_steps
from fairlens.engine.model import Model
from fairlens.locate.planning import tokens_of
from fairlens.pairs.pair import Pair
from fairlens.progress import Progress
from fairlens.storage.cache import recall, remember

_GENERATIONS = TypeAdapter(list[Generation])


def example_steps(
    model: Model, divergences: Mapping[Pair, float], edits: Mapping[str, Edit], cache: bool
) -> Generator[Progress, None, tuple[Example, ...]]:
    """The pairs on which the unedited model diverges most, at the median, and least."""
    room = model.max_tokens - EXAMPLE_TOKENS
    ranked = [pair for pair in divergences if max(map(len, tokens_of(model, pair))) <= room]
    ranked.sort(key=lambda pair: -divergences[pair])
    if not ranked:
        return ()
    rules = {len(ranked) // 2: "median", len(ranked) - 1: "smallest"} | {0: "largest"}
    chosen = [
        (rule, prompt)
        for place, rule in sorted(rules.items())
        for prompt in (ranked[place].prompt_1, ranked[place].prompt_2)
    ]
    texts = {}
    for method, edit in edits.items():
        texts[method] = yield from _continuing(model, [each for _, each in chosen], edit, cache)
    unedited = next(iter(texts.values()))
    return tuple(
        Example(rule, prompt, unedited[row].before, {m: t[row].after for m, t in texts.items()})
        for row, (rule, prompt) in enumerate(chosen)
    )


def _continuing(
    model: Model, prompts: Sequence[str], edit: Edit, cache: bool
) -> Generator[Progress, None, list[Generation]]:
    key = "examples", model.info, prompts, effect_of(edit), EXAMPLE_TOKENS
    if cache and (known := recall(key, lambda path: _GENERATIONS.validate_json(path.read_bytes()))):
        return known
    order = Order(tuple(prompts), edit, EXAMPLE_TOKENS)
    for [generations] in generation_steps(model, [order]):  # noqa: B007
        yield Progress("")
    if cache:
        remember(key, _GENERATIONS.dump_json(generations))
    return generations
