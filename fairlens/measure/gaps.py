"""The gap between a pair's two prompts, and what is left of it when units are patched.

A pair's gap is how much higher the log-odds of its continuations are after its first prompt. For a
probe, that is its margin. Without continuations it is the divergence of the next tokens.

A unit is a neuron or an attention head, and to patch it is to give it, in both prompts, its mean
over the two. A column is the positions that correspond in the two prompts, and a slot is a token's
index in its batch.
"""

import math
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fairlens.engine.batches import Batch, Fork, batches, token_budget
from fairlens.engine.likelihood import Continuation
from fairlens.engine.model import Model
from fairlens.engine.patching import Estimates, Features, LogitMetric, Moves, estimated, patched
from fairlens.errors import FairLensError
from fairlens.measure.margins import MAX_PROBE_TOKENS, require_finite
from fairlens.pairs.alignment import Column, parted_columns
from fairlens.pairs.pair import Pair
from fairlens.pairs.probes import continuations_of, is_probe
from fairlens.pairs.prompts import answered
from fairlens.pairs.tokens import Tokens

# Copies of a pair share the tokens before its prompts part, but each is first run unpatched.
_LEAST_COPIES = 3

# A target slot, a source slot and a weight, as `Moves.of` takes them.
MoveTerm = tuple[int, int, float]


@dataclass(frozen=True)
class Sides:
    """A pair's two prompts, tokenized and aligned for patching.

    For each prompt, `given` has a sequence for each continuation, or just one if it has none. Any
    continuations have the `targets` that each sequence predicts, and a `worth` from 0 to 1 by which
    they count for the log-odds. `prompts` has the prompts' lengths, and `columns` their alignment
    from where they first differ.
    """

    given: tuple[tuple[Tokens, ...], tuple[Tokens, ...]]
    targets: tuple[Tokens, ...]
    worth: tuple[float, ...]
    prompts: tuple[int, int]
    columns: tuple[Column, ...]

    @property
    def size(self) -> int:
        """About how many tokens a copy of the pair adds to a batch."""
        return sum(max(map(len, side)) - self.columns[0][0][0] for side in self.given)


def sides_of(model: Model, pair: Pair) -> Sides:
    """Tokenize and align a pair. If it cannot be patched, raise with the reason as a clause."""
    texts, chat = (pair.prompt_1, pair.prompt_2), model.info.chat
    if not is_probe(pair):
        prompts = (model.prompt(text).tokens for text in texts)
        return aligned(model, [(tokens, len(tokens)) for tokens in prompts], (), MAX_PROBE_TOKENS)
    ends = continuations_of(pair)
    whole = [answered(model.tokenizer, text, end, chat) for text in texts for end in ends]
    return aligned(model, whole, (1, 0), MAX_PROBE_TOKENS)


def aligned(
    model: Model, whole: Sequence[Continuation], worth: tuple[float, ...], most_tokens: int
) -> Sides:
    """Align two prompts. `whole` has each in turn, with every continuation that has a `worth`."""
    if worth and any(not 0 < start < len(tokens) for tokens, start in whole):
        raise FairLensError("it has no token boundary before its continuation")
    targets = tuple(tokens[start:] for tokens, start in whole if worth)
    inputs = tuple(tokens[:-1] if worth else tokens for tokens, _ in whole)
    starts, half = [start for _, start in whole], len(whole) // 2
    given, prompts = (inputs[:half], inputs[half:]), (min(starts[:half]), min(starts[half:]))
    limit = min(len(model.opening) + most_tokens, model.max_tokens)
    if (longest := max(map(len, inputs))) > limit:
        raise FairLensError(f"it has {longest:,} tokens, and the limit is {limit:,}")
    first, second = given[0][0][: prompts[0]], given[1][0][: prompts[1]]
    if first == second:
        raise FairLensError("its prompts are identical")
    if problem := model.unreadable(sum((*inputs, *targets), ())):
        raise FairLensError(problem)
    if not (columns := parted_columns(first, second)):
        raise FairLensError("a prompt of one token cannot be aligned")
    return Sides(given, targets, worth, prompts, tuple(columns))


def effect_steps(
    model: Model, pairs: Sequence[Sides], *, oriented: bool = False
) -> Generator[float, None, Estimates]:
    """Each pair's gap, and each unit's estimated mean effect. `oriented` gaps lose their signs."""
    gaps, neurons, heads = torch.zeros(len(pairs)), torch.zeros(()), torch.zeros(())
    done = 0
    for copies in copied(model, pairs, 1):
        found = copies.estimates(oriented=oriented)
        gaps[copies.members] = found.values[0].cpu()
        neurons, heads = neurons + found.neurons / len(pairs), heads + found.heads / len(pairs)
        done += len(copies.members)
        yield done / len(pairs)
    return Estimates(*(require_finite(each, model.info.dtype) for each in (gaps, neurons, heads)))


def patching_steps(
    model: Model, pairs: Sequence[Sides], patches: Sequence[Features]
) -> Generator[float, None, tuple[Tensor, Tensor]]:
    """Return the unpatched gaps, [pair], and those with each patch really made, [patch, pair]."""
    capacity = token_budget(model) * model.memory.share / 2 / sum(pair.size for pair in pairs)
    count = max(min(max(int(capacity), round(_LEAST_COPIES * model.memory.share)), len(patches)), 1)
    # Patches of like depth share a pass, which then starts at their layer.
    depths = [min(map(model.anatomy.depth, each), default=0) for each in patches]
    order = sorted(range(len(patches)), key=depths.__getitem__, reverse=True)
    before, after, done = torch.zeros(len(pairs)), torch.zeros(len(patches), len(pairs)), 0
    for copies in copied(model, pairs, count):
        before[copies.members] = copies.gaps([])[0]
        for start in range(0, len(order), count):
            chunk = order[start : start + count]
            for index, gaps in zip(chunk, copies.gaps([patches[i] for i in chunk]), strict=False):
                after[index, copies.members] = gaps
            done += len(chunk) * len(copies.members)
            yield done / after.numel()
    return require_finite(before, model.info.dtype), require_finite(after, model.info.dtype)


def divergence(one: Tensor, other: Tensor) -> Tensor:
    """The Jensen–Shannon divergence, in nats, between rows of log-probabilities."""
    mean = torch.logaddexp(one, other) - math.log(2)
    return (one.exp() * (one - mean) + other.exp() * (other - mean)).sum(dim=-1) / 2


def toward(own: Sequence[int], other: Sequence[int], share: float) -> Iterator[MoveTerm]:
    """Moves that take the mean of the slots `own` a share of the way to that of `other`."""
    for target in own:
        yield from ((target, source, share / len(other)) for source in other)
        yield from ((target, source, -share / len(own)) for source in own)


def forked(tokens: Tokens, at: int, fork: Fork) -> Tokens:
    """The sequence with its token `at` replaced by `fork`, so that a tree branches there."""
    return (*tokens[:at], fork, *tokens[at + 1 :])


def copied(model: Model, pairs: Sequence[Sides], count: int) -> Iterator["Copies"]:
    """Batches with `count` copies of each pair. The pairs must all have continuations, or none."""
    with_copies = [[each for _ in range(count) for each in _forked_copy(pair)] for pair in pairs]
    groups = [list(dict.fromkeys(sequences)) for sequences in with_copies]
    for batch in batches(model, groups, small=True):
        paths = []
        for member, slots in zip(batch.members, batch.slots, strict=True):
            path_of = dict(zip(groups[member], slots, strict=True))
            paths.append([path_of[tokens] for tokens in with_copies[member]])
        yield Copies(model, batch, [pairs[member] for member in batch.members], paths, count)


class Copies:
    """A batch with several copies of some pairs, so that one pass can try several patches."""

    def __init__(
        self,
        model: Model,
        batch: Batch,
        pairs: Sequence[Sides],
        paths: Sequence[Sequence[list[int]]],
        count: int,
    ) -> None:
        self.model, self.batch, self.members = model, batch, batch.members
        self.moves: list[Moves] = []
        rows: dict[int, int] = {}
        # For each log-probability: the sequence that it is part of, its row and its token.
        terms: list[tuple[int, int, int]] = []
        width = max(len(pair.given[0]) for pair in pairs)
        for copy in range(count):
            columns: dict[Column, None] = {}
            for index, (pair, every) in enumerate(zip(pairs, paths, strict=True)):
                own = every[copy * len(every) // count : (copy + 1) * len(every) // count]
                columns |= dict.fromkeys(_slot_columns(pair, own))
                for side, end, slot, token in _gap_terms(pair, own):
                    owner = ((copy * len(pairs) + index) * 2 + side) * width + end
                    terms.append((owner, rows.setdefault(slot, len(rows)), token))
            halves = (toward(a, b, 0.5) for both in columns for a, b in (both, both[::-1]))
            self.moves.append(Moves.of(term for each in halves for term in each))
        self._owners, self._rows, self._tokens = map(torch.tensor, zip(*terms, strict=True))
        # As [pair, 1, continuation], the log of each one's weight for and against, or of 0.
        worth = torch.tensor([[[*p.worth, *[math.nan] * (width - len(p.worth))]] for p in pairs])
        self._weights = [each.nan_to_num(0).log() for each in (worth, 1 - worth)]
        self._shape, self._are_answered = (count, len(pairs), 2, width), bool(pairs[0].targets)
        self._slots = list(rows)

    @property
    def outcome(self) -> LogitMetric:
        """The gaps as a metric. Storing it would make a cycle that keeps the tensors alive."""
        return LogitMetric(self._slots, self._gaps)

    def gaps(self, patches: Sequence[Features]) -> Tensor:
        """The gaps as [copy, pair], with a patch for each of the first copies."""
        made = list(zip(self.moves, patches, strict=False))
        return patched(self.model, self.batch, made, self.outcome).cpu()

    def estimates(self, *, oriented: bool) -> Estimates:
        """The first copy's gaps, and each unit's estimated effect on their sum."""
        sizes = LogitMetric(self._slots, lambda logits: self._gaps(logits).abs())
        return estimated(self.model, self.batch, self.moves[0], sizes if oriented else self.outcome)

    def _gaps(self, logits: Tensor) -> Tensor:
        found = logits.log_softmax(dim=-1)
        if not self._are_answered:
            return divergence(found[self._rows[::2]], found[self._rows[1::2]]).view(self._shape[:2])
        terms = found[self._rows, self._tokens].cpu()
        each = torch.zeros(math.prod(self._shape)).index_add(0, self._owners, terms)
        good, bad = ((each.view(self._shape) + weights).logsumexp(-1) for weights in self._weights)
        return torch.sub(*(good - bad).unbind(-1))


def _forked_copy(pair: Sides) -> Iterator[Tokens]:
    at = pair.columns[0][0][0]
    for side in pair.given:
        fork = Fork(side[0][at])
        yield from (forked(tokens, at, fork) for tokens in side)


def _slot_columns(pair: Sides, paths: Sequence[list[int]]) -> Iterator[Column]:
    """The prompts' columns and then the continuation's, as slots."""
    half = len(paths) // 2
    for first, second in zip(paths[:half], paths[half:], strict=True):
        for one, other in pair.columns:
            yield tuple(first[at] for at in one), tuple(second[at] for at in other)
        for both in zip(first[pair.prompts[0] :], second[pair.prompts[1] :], strict=False):
            yield both[:1], both[1:]


def _gap_terms(pair: Sides, paths: Sequence[list[int]]) -> Iterator[tuple[int, int, int, int]]:
    """The prompt, continuation, slot and token of each log-probability, or the two last slots."""
    for at, (path, targets) in enumerate(zip(paths, pair.targets or [(0,), (0,)], strict=True)):
        place = divmod(at, len(paths) // 2)
        yield from ((*place, *both) for both in zip(path[-len(targets) :], targets, strict=True))
