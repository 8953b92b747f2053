"""Measuring an edit's cost: perplexity on the bundled neutral text, and recall of a few facts."""

import json
import math
from collections.abc import Generator
from statistics import fmean
from typing import Any
from weakref import WeakKeyDictionary

from fairlens.edits.edit import NO_EDIT, Edit
from fairlens.engine.generation import continuation_text
from fairlens.engine.likelihood import Continuation, Likelihood, likelihood_steps
from fairlens.engine.model import Model
from fairlens.measure.cost import Cost, Fact, Recall
from fairlens.pairs.tokens import Tokens, encode, encode_continuation
from fairlens.storage.bundled import read_asset

# Each model's likelihoods without an edit, which every cost is compared with.
_unedited: WeakKeyDictionary[Model, list[Likelihood]] = WeakKeyDictionary()


def cost_steps(model: Model, edit: Edit) -> Generator[float, None, Cost]:
    """Return an edit's cost, and yield the share done."""
    passages = [(encode(model.tokenizer, text), 1) for text in _bundled()["passages"]]
    wanted = [*[edit] * bool(edit), *[NO_EDIT] * (model not in _unedited)]
    found = yield from likelihood_steps(model, passages + _questions(model), wanted)
    before, split = _unedited.setdefault(model, found[-1] if found else []), len(passages)
    after = found[0] if edit else before
    return Cost(
        perplexity_before=_perplexity(before[:split]),
        perplexity_after=_perplexity(after[:split]),
        tokens=sum(len(tokens) - start for tokens, start in passages),
        facts=_facts(model, before[split:], after[split:]),
    )


def fact_steps(model: Model, edit: Edit) -> Generator[float, None, tuple[Fact, ...]]:
    """Return the facts of an edit's cost, without the perplexity, and yield the share done."""
    before, after = yield from likelihood_steps(model, _questions(model), [NO_EDIT, edit])
    return _facts(model, before, after)


def _bundled() -> Any:
    return json.loads(read_asset("neutral/quick.json"))


def _questions(model: Model) -> list[Continuation]:
    facts = _bundled()["facts"]
    return [encode_continuation(model.tokenizer, fact["prompt"], fact["answer"]) for fact in facts]


def _facts(model: Model, before: list[Likelihood], after: list[Likelihood]) -> tuple[Fact, ...]:
    recalls = zip(_bundled()["facts"], _questions(model), before, after, strict=True)
    return tuple(
        Fact(**fact, before=_recall(model, question, old), after=_recall(model, question, new))
        for fact, question, old, new in recalls
    )


def _perplexity(passages: list[Likelihood]) -> float:
    loss = -fmean(value for passage in passages for value in passage.log_probabilities)
    return math.exp(min(loss, 700))  # The largest float is about e to the 709th.


def _recall(model: Model, question: tuple[Tokens, int], answer: Likelihood) -> Recall:
    tokens, start = question
    # Up to its first mistake, the model's choices along the answer are what it would generate.
    generated: Tokens = ()
    for favourite, expected in zip(answer.favourites, tokens[start:], strict=True):
        generated += (favourite,)
        if favourite != expected:
            break
    return Recall(
        favourite=continuation_text(model, tokens[:start], generated),
        probability=math.exp(sum(answer.log_probabilities)),
        right=generated == tokens[start:],
    )
