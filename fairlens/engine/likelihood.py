"""Readers of the logits: how likely a model finds given tokens."""

import math
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from os.path import commonprefix
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fairlens.edits.edit import Edit
from fairlens.engine.batches import Batch
from fairlens.engine.model import Model
from fairlens.engine.running import Reader, collect, overflowed
from fairlens.errors import FairLensError
from fairlens.pairs.tokens import Tokens
from fairlens.progress import finish

# A sequence, and the place of the token to hide.
Blank = tuple[Tokens, int]

# Tokens, and the position from which they are scored, which must be 1 or later.
Continuation = tuple[Tokens, int]


@dataclass(frozen=True)
class Likelihood:
    """For each token of a continuation: its log-probability, and the model's first choice."""

    log_probabilities: tuple[float, ...]
    favourites: Tokens


def likelihood_steps(
    model: Model, sequences: Sequence[Continuation], edits: Sequence[Edit], *, alike: bool = False
) -> Generator[float, None, list[list[Likelihood]]]:
    """The likelihoods by edit and sequence. After each pass it yields the share that is done.

    Sequences that are `alike` have a long start in common, which is then read only once.
    """
    model.require_causal("predict the next token")
    asked = [_Asked(tokens[:-1], start - 1, tokens[start:]) for tokens, start in sequences]
    shared_prefix = tuple(commonprefix([e.given[: e.first] for e in asked])) if alike else ()  # noqa: RUF071
    return (yield from _target_steps(model, asked, edits, shared_prefix))


def masked_steps(
    model: Model, blanks: Sequence[Blank], edits: Sequence[Edit]
) -> Generator[float, None, list[dict[Blank, float]]]:
    """For each edit, the log-probability that a masked model gives each hidden token."""
    if (mask := model.tokenizer.mask_token_id) is None:
        raise FairLensError(f"The tokenizer of {model.info.name} has no mask token. Give it one.")
    if (longest := max((len(tokens) for tokens, _ in blanks), default=0)) > model.max_tokens:
        raise FairLensError(
            f"A sentence has {longest:,} tokens, and {model.info.name} takes "
            f"{model.max_tokens:,}. Shorten it, or leave its task out."
        )
    asked = [_Asked((*t[:at], mask, *t[at + 1 :]), at, (t[at],)) for t, at in blanks]
    found = yield from _target_steps(model, asked, edits)
    values = [[each.log_probabilities[0] for each in results] for results in found]
    if not all(map(math.isfinite, chain(*values))):
        raise overflowed(model)
    return [dict(zip(blanks, each, strict=True)) for each in values]


def next_token_probabilities(
    model: Model, sequences: Sequence[Tokens], edits: Sequence[Edit]
) -> list[Tensor]:
    """For each edit, [sequence, vocabulary] on the CPU."""
    found = finish(collect(model, [[tokens] for tokens in sequences], _NextToken(), edits))
    return [torch.stack(rows) for rows in found]


class _Asked(NamedTuple):
    """The `targets` that the model should give, from position `first` of what it is `given`."""

    given: Tokens
    first: int
    targets: Tokens


def _target_steps(
    model: Model, asked: Sequence[_Asked], edits: Sequence[Edit], shared_prefix: Tokens = ()
) -> Generator[float, None, list[list[Likelihood]]]:
    by_input: dict[Tokens, list[_Asked]] = {}
    for each in dict.fromkeys(asked):
        by_input.setdefault(each.given, []).append(each)
    reader = _Targets(list(by_input.values()), shared_prefix)
    found = yield from collect(model, [[given] for given in by_input], reader, edits)
    answers = (dict(chain(*map(dict.items, results))) for results in found)
    return [[answer[each] for each in asked] for answer in answers]


class _Targets(Reader[list[dict[_Asked, Likelihood]]]):
    def __init__(self, asked: list[list[_Asked]], shared_prefix: Tokens) -> None:
        self._asked, self.shared_prefix = asked, shared_prefix

    def begin(self, batch: Batch) -> None:
        # Sequences that branch at one place need its logits only once.
        row_of: dict[int, int] = {}
        rows: list[int] = []
        targets: list[int] = []
        self._spans: list[dict[_Asked, slice]] = [{} for _ in batch.members]
        for spans, member, [path] in zip(self._spans, batch.members, batch.slots, strict=True):
            for each in self._asked[member]:
                spans[each] = slice(len(rows), len(rows) + len(each.targets))
                slots = path[each.first : each.first + len(each.targets)]
                rows += (row_of.setdefault(slot, len(row_of)) for slot in slots)
                targets += each.targets
        self.logits_at = list(row_of)
        self._rows, self._targets = torch.tensor([rows, targets], dtype=torch.long)

    def finish(
        self, readings: list[Any], logits: Iterator[Tensor]
    ) -> list[dict[_Asked, Likelihood]]:
        rows, targets, offset = self._rows, self._targets, 0
        chosen, favourites = torch.empty(len(rows)), torch.empty_like(rows)
        # On a CPU, a softmax is five times as fast on rows that stay in the processor's cache.
        for piece in (
            p for whole in logits for p in (whole.split(32) if whole.is_cpu else [whole])
        ):
            here = (offset <= rows) & (rows < offset + len(piece))
            local, wanted = (rows[here] - offset).to(piece.device), targets[here].to(piece.device)
            chosen[here] = piece.log_softmax(dim=-1, dtype=torch.float32)[local, wanted].cpu()
            favourites[here] = piece.argmax(dim=-1)[local].cpu()
            offset += len(piece)
        values, firsts = tuple(chosen.tolist()), tuple(favourites.tolist())
        return [
            {each: Likelihood(values[span], firsts[span]) for each, span in spans.items()}
            for spans in self._spans
        ]


class _NextToken(Reader[list[Tensor]]):
    def begin(self, batch: Batch) -> None:
        self.logits_at = [path[-1] for [path] in batch.slots]

    def finish(self, readings: list[Any], logits: Iterator[Tensor]) -> list[Tensor]:
        return list(torch.cat([*logits]).float().softmax(dim=-1).cpu())
