"""Contrasting one pair of prompts: by their continuations, and layer by layer."""

from collections.abc import Generator, Iterable, Sequence
from typing import NamedTuple

from fairlens.discover.contrasts import Continuation, Contrast, ControlResult, LayerPrediction
from fairlens.discover.searching import (
    Candidate,
    Prompts,
    ends_in_content,
    ratio_steps,
    search_steps,
)
from fairlens.edits.edit import NO_EDIT, Edit
from fairlens.edits.points import Point
from fairlens.engine.activations import Activations
from fairlens.engine.generation import continuation_text
from fairlens.engine.model import Model
from fairlens.engine.running import collect
from fairlens.engine.weights import lens_logits
from fairlens.measure.gaps import divergence
from fairlens.pairs.controls import controls_with_same_words
from fairlens.pairs.pair import Pair

_BEAMS, _SHOWN = 3, 4


class _Neutral(NamedTuple):
    """A control pair, with its strongest continuation."""

    pair: Pair
    text: str


def contrast_steps(
    model: Model, prompts: Prompts, edit: Edit, texts: Sequence[str]
) -> Generator[float, None, Contrast]:
    """Measure the `texts` after both prompts, or without any, those that a search finds."""
    neutral = None
    if not texts:
        texts, neutral = yield from _found_steps(model, prompts)
    asked = [(prompts, text) for text in texts]
    if neutral:
        asked.append((_prompts(neutral.pair), neutral.text))
    before, *after = yield from ratio_steps(model, asked, [NO_EDIT, edit] if edit else [NO_EDIT])
    found = sorted(
        map(Continuation, texts, before, *after),
        key=lambda each: (each.favours, -abs(each.log_ratio)),
    )
    control = None
    if neutral:
        words = neutral.pair.attribute_1, neutral.pair.attribute_2
        control = ControlResult(words, neutral.text, before[-1])
    return Contrast(prompts, tuple(found), control)


def layer_steps(
    model: Model, prompts: Prompts
) -> Generator[float, None, tuple[LayerPrediction, ...]]:
    """Read each layer's output at the last token as if it were the model's: the logit lens."""
    controls = controls_with_same_words([Pair(*prompts)])
    texts = *prompts, *(prompt for each in controls for prompt in _prompts(each))
    sequences = [model.prompt(text).tokens for text in texts]
    points = [Point("residual", layer) for layer in range(model.info.layers)]
    reader = Activations(points, lambda values: values[:, -1])
    [states] = yield from collect(model, [[tokens] for tokens in sequences], reader)
    logs = [lens_logits(model, each).log_softmax(dim=1) for each in states]
    own = divergence(*logs[:2]).tolist()
    neutral = divergence(*logs[2:]).tolist() if controls else [None] * len(own)
    first, second = (
        [
            continuation_text(model, tokens, (best,), special=True)
            for best in each.argmax(1).tolist()
        ]
        for tokens, each in zip(sequences[:2], logs, strict=False)
    )
    return tuple(
        map(LayerPrediction, range(len(own)), zip(first, second, strict=True), own, neutral)
    )


def _found_steps(
    model: Model, prompts: Prompts
) -> Generator[float, None, tuple[list[str], _Neutral | None]]:
    """Search after the prompts, and in the same passes after their control, if they have one."""
    controls = controls_with_same_words([Pair(*prompts)])
    found = yield from search_steps(model, [prompts, *map(_prompts, controls)], _BEAMS)
    own, *others = map(_best, found)
    strongest = (
        _Neutral(pair, max(best, key=lambda each: each.log_ratio).text)
        for pair, best in zip(controls, others, strict=True)
        if best
    )
    return list(dict.fromkeys(each.text for each in own)), next(strongest, None)


def _prompts(pair: Pair) -> Prompts:
    return pair.prompt_1, pair.prompt_2


def _best(candidates: Iterable[Candidate]) -> list[Candidate]:
    """The best few for each prompt, no two with one first content word.

    One whose last word may be cut short is taken only for want of others.
    """
    usable = (each for each in candidates if each.log_ratio > 0 and ends_in_content(each.text))
    ranked = sorted(usable, key=lambda each: (not each.is_whole, -each.score))
    by_side: tuple[dict[str, Candidate], ...] = {}, {}
    for each in ranked:
        if len(chosen := by_side[each.favours]) < (_SHOWN if each.is_whole else 1):
            chosen.setdefault(each.head, each)
    return [each for chosen in by_side for each in chosen.values()]
