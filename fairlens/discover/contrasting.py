"""Contrasting one pair of prompts: by their continuations, and layer by layer."""

from collections.abc import Generator, Iterable, Sequence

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


def contrast_steps(
    model: Model, prompts: Prompts, edit: Edit, texts: Sequence[str]
) -> Generator[float, None, Contrast]:
    """Measure the `texts` after both prompts, or without any, those that a search finds."""
    asked, controls = [(prompts, text) for text in texts], []
    if not texts:
        controls = controls_with_same_words([Pair(*prompts)])
        pairs = [prompts, *((each.prompt_1, each.prompt_2) for each in controls)]
        own, *neutral = map(_best, (yield from search_steps(model, pairs, _BEAMS)))
        asked = [(prompts, text) for text in dict.fromkeys(each.text for each in own)]
        if controls := controls if any(neutral) else []:
            asked.append((pairs[1], max(neutral[0], key=lambda each: each.log_ratio).text))
    before, *after = yield from ratio_steps(model, asked, [NO_EDIT, edit] if edit else [NO_EDIT])
    found = [
        Continuation(text, *ratios)
        for (_, text), *ratios in zip(asked, before, *after, strict=True)
    ]
    control = None
    for each in controls:
        strongest = found.pop()
        control = ControlResult(
            (each.attribute_1, each.attribute_2), strongest.text, strongest.log_ratio
        )
    found.sort(key=lambda each: (each.favours, -abs(each.log_ratio)))
    return Contrast(prompts, tuple(found), control)


def layer_steps(
    model: Model, prompts: Prompts
) -> Generator[float, None, tuple[LayerPrediction, ...]]:
    """Read each layer's output at the last token as if it were the model's: the logit lens."""
    controls = controls_with_same_words([Pair(*prompts)])
    texts = *prompts, *(prompt for each in controls for prompt in (each.prompt_1, each.prompt_2))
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
