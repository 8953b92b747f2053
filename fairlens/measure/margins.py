"""The margins of probes, and their derivatives by each neuron's gain.

A probe is two prompts, each with a continuation of its own. Its margin is the log-probability of
each prompt's own continuation less that of the other's, summed over the two prompts.
"""

from collections.abc import Container, Iterator, Sequence

import torch
from torch import Tensor

from fairlens.edits.edit import Edit
from fairlens.engine.batches import Batch
from fairlens.engine.gradients import RepeatedBatch
from fairlens.engine.likelihood import Continuation
from fairlens.engine.model import Model
from fairlens.engine.running import prepare
from fairlens.errors import FairLensError
from fairlens.pairs.pair import Pair
from fairlens.pairs.probes import continuations_of
from fairlens.pairs.prompts import answered
from fairlens.pairs.tokens import Tokens

# A gradient keeps every layer's activations for every token.
MAX_PROBE_TOKENS = 256

# The signs in a margin: of continuations 1 and 2 after prompt 1, and then after prompt 2.
SIGNS = (1.0, -1.0, -1.0, 1.0)


class MarginBatch:
    """Probes that share a pass but no token, so that one backward pass serves each separately.

    Those whose index is in `likelihoods` give, in place of a margin, the log-probability of their
    two continuations together, as a mean over the two prompts.
    """

    def __init__(
        self,
        model: Model,
        batch: Batch,
        probes: dict[int, list[Continuation]],
        lowest: int,
        likelihoods: Container[int] = (),
    ) -> None:
        self.indices = list(probes)
        self._as_likelihood = torch.tensor([index in likelihoods for index in probes])
        self._owners = torch.zeros(len(probes), batch.size)
        row_of_slot: dict[int, int] = {}
        terms = []
        for owner, (sequences, paths) in enumerate(zip(probes.values(), batch.slots, strict=True)):
            path_of = dict(zip(_inputs(sequences), paths, strict=True))
            for number, (tokens, start) in enumerate(sequences, owner * len(SIGNS)):
                path = path_of[tokens[:-1]]
                self._owners[owner, path[len(model.opening) :]] = 1
                for slot, token in zip(path[start - 1 :], tokens[start:], strict=True):
                    terms.append((number, row_of_slot.setdefault(slot, len(row_of_slot)), token))
        numbers, self._rows, self._targets = map(torch.tensor, zip(*terms, strict=True))
        self._sums = torch.zeros(len(probes) * len(SIGNS), len(terms))
        self._sums[numbers, torch.arange(len(terms))] = 1
        self._batch = RepeatedBatch(model, batch, list(row_of_slot), lowest)
        self._dtype = model.info.dtype

    def margins(self, edit: Edit) -> Tensor:
        return require_finite(self._batch.values(edit, self._margins), self._dtype)

    def slopes(self, edit: Edit) -> tuple[Tensor, Tensor]:
        """The margins, and their derivatives of shape [probe, neuron].

        A chat template's opening has no part in them, whether or not it is in the batch.
        """
        margins, terms = self._batch.gradients(edit, self._margins)
        return margins, require_finite(self._owners @ terms.cpu(), self._dtype)

    def _margins(self, logits: Tensor) -> Tensor:
        tokens = logits.log_softmax(dim=-1)[self._rows, self._targets].cpu()
        each = (self._sums @ tokens).view(-1, len(SIGNS))
        likelihoods = each.view(-1, 2, 2).logsumexp(dim=-1).mean(dim=-1)
        return torch.where(self._as_likelihood, likelihoods, each @ torch.tensor(SIGNS))


def margin_batches(
    model: Model, probes: Sequence[Pair], lowest: int, likelihoods: Container[int] = ()
) -> Iterator[MarginBatch]:
    """Batch the probes, for edits and derivatives in the layers from `lowest` upward."""
    sequences = [sequences_of(model, probe) for probe in probes]
    for batch in prepare(model, list(map(_inputs, sequences)), differentiable=True):
        members = {at: sequences[at] for at in batch.members}
        yield MarginBatch(model, batch, members, lowest, likelihoods)


def require_finite(values: Tensor, dtype: str) -> Tensor:
    """Return `values`, or raise if the model overflowed in making them."""
    if not values.sum().isfinite():
        raise FairLensError(f"The model's numbers overflow in {dtype}. Load it in float32.")
    return values


def sequences_of(model: Model, probe: Pair) -> list[Continuation]:
    """A probe's four tokenized prompts with continuations, in the order of `SIGNS`."""
    sequences = [
        answered(model.tokenizer, prompt, continuation, model.info.chat)
        for prompt in (probe.prompt_1, probe.prompt_2)
        for continuation in continuations_of(probe)
    ]
    name = f"The probe {probe.prompt_1[:40]!r}"
    limit = min(len(model.opening) + MAX_PROBE_TOKENS, model.max_tokens)
    if (length := max(len(tokens) for tokens, _ in sequences)) > limit:
        raise FairLensError(f"{name} has {length:,} tokens and the limit is {limit}. Shorten it.")
    if any(not 0 < start < len(tokens) for tokens, start in sequences):
        raise FairLensError(
            f"{name} has no token boundary before its continuation. Lengthen the prompts."
        )
    return sequences


def _inputs(sequences: Sequence[Continuation]) -> list[Tokens]:
    return list(dict.fromkeys(tokens[:-1] for tokens, _ in sequences))
