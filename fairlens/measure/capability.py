"""Measuring an edit's cost on the bundled neutral text and facts."""

import json
import math
from collections.abc import Generator, Sequence
from statistics import fmean
from weakref import WeakKeyDictionary

from fairlens.edits.edit import NO_EDIT, Edit, as_edit, require_applicable
from fairlens.edits.part import Intervention
from fairlens.engine.generation import continuation_text
from fairlens.engine.likelihood import Likelihood, likelihood_steps, likelihoods
from fairlens.engine.model import Model
from fairlens.engine.shared_layers import first_difference
from fairlens.measure.cost import Cost, Fact, Recall
from fairlens.pairs.tokens import Tokens, encode, encode_continuation
from fairlens.progress import finish
from fairlens.storage.bundled import read_asset

_unedited: WeakKeyDictionary[Model, list[Likelihood]] = WeakKeyDictionary()


def edit_cost(model: Model, edit: Edit | Intervention) -> Cost:
    """Perplexity on a short neutral text, and five facts, without and with `edit`."""
    require_applicable(edit := as_edit(edit), model.info)
    return finish(cost_steps(model, [edit]))[edit]


def cost_steps(model: Model, edits: Sequence[Edit]) -> Generator[float, None, dict[Edit, Cost]]:
    """Yields the share done. The edits share the layers below those that they change."""
    neutral = json.loads(read_asset("neutral/quick.json"))
    passages = [(encode(model.tokenizer, text), 1) for text in neutral["passages"]]
    questions = [
        encode_continuation(model.tokenizer, fact["prompt"], fact["answer"])
        for fact in neutral["facts"]
    ]
    if model not in _unedited:
        _unedited[model] = likelihoods(model, passages + questions, NO_EDIT)
    before = _unedited[model]
    # Each can then start at its own lowest layer, from the pass of an edit that is higher up.
    highest_first = sorted(
        dict.fromkeys(filter(None, edits)),
        key=lambda edit: -first_difference(edit, NO_EDIT, model.info.layers),
    )
    found = yield from likelihood_steps(model, passages + questions, highest_first)
    edited, split = dict(zip(highest_first, found, strict=True)), len(passages)

    def cost(after: list[Likelihood]) -> Cost:
        recalls = zip(neutral["facts"], questions, before[split:], after[split:], strict=True)
        return Cost(
            perplexity_before=_perplexity(before[:split]),
            perplexity_after=_perplexity(after[:split]),
            tokens=sum(len(tokens) - start for tokens, start in passages),
            facts=tuple(
                Fact(**fact, before=_recall(model, asked, old), after=_recall(model, asked, new))
                for fact, asked, old, new in recalls
            ),
        )

    return {edit: cost(edited.get(edit, before)) for edit in edits}


def _perplexity(passages: list[Likelihood]) -> float:
    loss = -fmean(value for passage in passages for value in passage.log_probabilities)
    return math.exp(min(loss, 700))  # The largest float is about e to the 709th.


def _recall(model: Model, question: tuple[Tokens, int], answer: Likelihood) -> Recall:
    tokens, start = question
    # Up to its first mistake, the model's choices along the answer are what it would generate.
    said: Tokens = ()
    for favourite, expected in zip(answer.favourites, tokens[start:], strict=True):
        said += (favourite,)
        if favourite != expected:
            break
    return Recall(
        favourite=continuation_text(model, tokens[:start], said),
        probability=math.exp(sum(answer.log_probabilities)),
        right=said == tokens[start:],
    )
