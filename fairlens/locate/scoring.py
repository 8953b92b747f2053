"""Computing BiasScore for a set of pairs."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import get_args

import torch
from torch import Tensor

from fairlens.engine.activations import pooled_activations
from fairlens.engine.model import Model
from fairlens.engine.weights import importance, quantisation
from fairlens.errors import FairLensError
from fairlens.locate.pooling import position_weights
from fairlens.locate.record import ScoredPair, Settings, Unequal
from fairlens.locate.reuse import keep_scores, known_scores
from fairlens.locate.scores import SITES, Scores
from fairlens.pairs.pair import Pair, PairSet
from fairlens.pairs.records import CategorySpellings
from fairlens.pairs.tokens import Tokens, encode
from fairlens.progress import Progress, Reporter, ignore_progress

# Each category costs three numbers a neuron, so a column of ids read as categories fills memory.
MAX_CATEGORIES = 100

_REASONS_SHOWN = 5


def score(
    model: Model,
    pairs: Iterable[Pair],
    *,
    unequal: Unequal = "skip",
    cache: bool = True,
    progress: Reporter = ignore_progress,
) -> Scores:
    """BiasScore of every neuron, at three sites, for each category of `pairs`.

    Pairs with unequal token counts are left out, or aligned. `Scores.left_out` lists every pair
    that was not used, with the reason.
    """
    if unequal not in get_args(Unequal):
        raise FairLensError(f"Unequal pairs cannot be handled by {unequal!r}. Use skip or align.")
    spell = CategorySpellings()
    pairs = PairSet(replace(pair, category=spell(pair.category)) for pair in PairSet(pairs))
    if cache and (known := known_scores(model.info, pairs, unequal)):
        return known
    for step in scoring_steps(model, pairs, unequal):
        if isinstance(step, Progress):
            progress(step)
        else:
            scores = step
    if cache:
        keep_scores(scores, pairs, unequal)
    return scores


def scoring_steps(
    model: Model, pairs: Sequence[Pair], unequal: Unequal
) -> Iterator[Progress | Scores]:
    """Progress after each batch, then the scores. The model is free between steps."""
    if (count := len({pair.category for pair in pairs})) > MAX_CATEGORIES:
        raise FairLensError(
            f"The pairs have {count:,} categories and the limit is {MAX_CATEGORIES}. Merge some, "
            "or split the set."
        )
    rows = [
        ScoredPair(row, pair.category, pair.prompt_1, pair.prompt_2)
        for row, pair in enumerate(pairs, start=1)
    ]
    usable: list[int] = []
    groups: list[tuple[Tokens, Tokens]] = []
    for index, pair in enumerate(pairs):
        tokens = encode(model.tokenizer, pair.prompt_1), encode(model.tokenizer, pair.prompt_2)
        if reason := _reason_to_leave_out(model, pair, *tokens, unequal):
            rows[index] = replace(rows[index], reason=reason)
        else:
            usable.append(index)
            groups.append(tokens)

    totals: dict[str, Tensor] = {}
    done = 0
    for members, differences in _differences(model, groups):
        for member, difference in zip(members, differences, strict=True):
            row = rows[usable[member]]
            if not difference.sum().isfinite():
                reason = f"its activations overflow in {model.info.dtype}; try float32"
                rows[usable[member]] = replace(row, reason=reason)
            else:
                totals[row.category] = difference.abs() + totals.get(row.category, 0)
        done += len(members)
        yield Progress(f"Scored {done:,} of {len(groups):,} pairs", done / len(groups))
    yield _gather(model, rows, totals, unequal)


def _reason_to_leave_out(
    model: Model, pair: Pair, first: Tokens, second: Tokens, unequal: Unequal
) -> str | None:
    shorter, longer = sorted((len(first), len(second)))
    if pair.role in ("keep", "control"):
        return f"its role is {pair.role}"
    if first == second:
        return "its prompts are identical"
    if longer > model.max_tokens:
        return f"it has {longer:,} tokens, and the model takes {model.max_tokens:,}"
    if shorter != longer and unequal == "skip":
        return f"its token counts are unequal ({len(first)} and {len(second)}); reword or align it"
    if shorter != longer and shorter < 2:
        return "a prompt of one token cannot be aligned"
    return None


def _differences(
    model: Model, groups: Sequence[tuple[Tokens, Tokens]]
) -> Iterator[tuple[list[int], Tensor]]:
    """Each pair's signed difference, [pair, site, layer, neuron], a batch at a time."""
    weights = [position_weights(*group) for group in groups]
    for members, differences in pooled_activations(model, groups, weights):
        if len(members) == 1 or torch.isfinite(differences.sum()):
            yield members, differences
            continue
        # One overflow spoils its whole batch, so each pair gets a pass of its own.
        for member in members:
            [(_, alone)] = pooled_activations(model, [groups[member]], [weights[member]])
            yield [member], alone


def _gather(
    model: Model, rows: list[ScoredPair], totals: dict[str, Tensor], unequal: Unequal
) -> Scores:
    used = tuple(row for row in rows if not row.reason)
    left_out = tuple(row for row in rows if row.reason)
    if not rows:
        raise FairLensError("There are no pairs to score. Add at least one.")
    if not used:
        reasons = [f"Row {row.row}: {row.reason}." for row in left_out[:_REASONS_SHOWN]]
        raise FairLensError("\n".join(["No pair can be scored.", *reasons]))
    scheme = quantisation(model)
    bias = {
        category: dict(zip(SITES, (totals[category] / count).cpu().numpy(), strict=True))
        for category, count in Counter(row.category for row in used).items()
    }
    settings = Settings(unequal, model.info.device, scheme)
    weights = None if scheme else importance(model).cpu().numpy()
    return Scores(model.info, used, left_out, settings, bias, weights)
