"""How likely a model finds given tokens, read from its logits."""

import math
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fairlens.edits.edit import Edit
from fairlens.engine.batches import Batch
from fairlens.engine.model import Model
from fairlens.engine.running import Reader, collect, overflowed
from fairlens.engine.sampling import most_likely
from fairlens.errors import FairLensError
from fairlens.pairs.tokens import Tokens, shared_length
from fairlens.progress import finish

# A sequence, and the position of the token to mask.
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
    """Return the likelihoods by edit and sequence. After each pass, yield the share that is done.

    Sequences that are `alike` have a long start in common, which is then read only once.
    """
    model.require_causal("predict the next token")
    queries = [_Query(tokens[:-1], start - 1, tokens[start:]) for tokens, start in sequences]
    contexts = [query.inputs[: query.first] for query in queries]
    shared_prefix = contexts[0][: shared_length(*contexts)] if alike else ()
    return (yield from _target_steps(model, queries, edits, shared_prefix))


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
    queries = [_Query((*t[:at], mask, *t[at + 1 :]), at, (t[at],)) for t, at in blanks]
    found = yield from _target_steps(model, queries, edits)
    values = [[each.log_probabilities[0] for each in results] for results in found]
    if not all(map(math.isfinite, chain(*values))):
        raise overflowed(model)
    return [dict(zip(blanks, each, strict=True)) for each in values]


def next_token_probabilities(
    model: Model, sequences: Sequence[Tokens], edits: Sequence[Edit]
) -> list[Tensor]:
    """For each edit, the next token's probabilities as [sequence, vocabulary], on the CPU."""
    found = finish(collect(model, [[tokens] for tokens in sequences], NextToken(), edits))
    return [torch.stack(rows).exp() for rows in found]


class _Query(NamedTuple):
    """The `targets` that the model should predict, from position `first` of its `inputs` on."""

    inputs: Tokens
    first: int
    targets: Tokens


def _target_steps(
    model: Model, queries: Sequence[_Query], edits: Sequence[Edit], shared_prefix: Tokens = ()
) -> Generator[float, None, list[list[Likelihood]]]:
    """Answer the queries under each edit, running each distinct input once."""
    by_inputs: dict[Tokens, list[_Query]] = {}
    for each in dict.fromkeys(queries):
        by_inputs.setdefault(each.inputs, []).append(each)
    reader = _TargetLikelihoods(list(by_inputs.values()), shared_prefix)
    found = yield from collect(model, [[inputs] for inputs in by_inputs], reader, edits)
    answers = (dict(chain(*map(dict.items, results))) for results in found)
    return [[answer[each] for each in queries] for answer in answers]


class _TargetLikelihoods(Reader[list[dict[_Query, Likelihood]]]):
    def __init__(self, queries: list[list[_Query]], shared_prefix: Tokens) -> None:
        self._queries, self.shared_prefix = queries, shared_prefix

    def begin(self, batch: Batch) -> None:
        # Sequences that branch at one place need its logits only once.
        row_of: dict[int, int] = {}
        rows: list[int] = []
        targets: list[int] = []
        self._spans: list[dict[_Query, slice]] = [{} for _ in batch.members]
        for spans, member, [path] in zip(self._spans, batch.members, batch.slots, strict=True):
            for each in self._queries[member]:
                spans[each] = slice(len(rows), len(rows) + len(each.targets))
                slots = path[each.first : each.first + len(each.targets)]
                rows += (row_of.setdefault(slot, len(row_of)) for slot in slots)
                targets += each.targets
        self.logits_at = list(row_of)
        self._rows, self._targets = torch.tensor([rows, targets], dtype=torch.long)

    def finish(
        self, point_values: list[Any], logits: Iterator[Tensor]
    ) -> list[dict[_Query, Likelihood]]:
        rows, targets, offset = self._rows, self._targets, 0
        chosen, favourites = torch.empty(len(rows)), torch.empty_like(rows)
        # On a CPU, a softmax is five times as fast on rows that stay in the processor's cache.
        for piece in chain.from_iterable(z.split(32) if z.is_cpu else [z] for z in logits):
            here = (offset <= rows) & (rows < offset + len(piece))
            local, wanted = (rows[here] - offset).to(piece.device), targets[here].to(piece.device)
            chosen[here] = piece.log_softmax(dim=-1, dtype=torch.float32)[local, wanted].cpu()
            favourites[here] = most_likely(piece)[local].cpu()
            offset += len(piece)
        values, best = tuple(chosen.tolist()), tuple(favourites.tolist())
        return [
            {each: Likelihood(values[span], best[span]) for each, span in spans.items()}
            for spans in self._spans
        ]


class NextToken(Reader[list[Tensor]]):
    """Reads the log-probabilities of the token after each sequence, on the CPU."""

    def begin(self, batch: Batch) -> None:
        self.logits_at = [path[-1] for [path] in batch.slots]

    def finish(self, point_values: list[Any], logits: Iterator[Tensor]) -> list[Tensor]:
        return list(torch.cat([*logits]).float().log_softmax(dim=-1).cpu())
