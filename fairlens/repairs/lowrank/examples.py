"""The kinds of training example in a repair. Each is a few sequences and a loss on their outputs.

Predictions are log-probabilities of shape [position, token], over the tokens that matter in a
batch. `old` are the unedited model's and `new` are the repaired one's.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fairlens.engine.likelihood import Continuation
from fairlens.measure.margins import SIGNS
from fairlens.pairs.tokens import Tokens, shared_length
from fairlens.repairs.lowrank.recipe import RepairRecipe

# Each loss term's value for each item, under the name of the term's weight in `RepairRecipe`. A
# term that has no weight there is only measured.
Terms = dict[str, Tensor]
# Each token's column in the predictions.
Columns = Mapping[int, int]


class TrainingExample(ABC):
    @property
    @abstractmethod
    def inputs(self) -> Sequence[tuple[Tokens, int]]:
        """Each sequence to run, and at how many of its last positions a prediction is needed."""

    @property
    def tokens(self) -> Sequence[int]:
        """The tokens whose log-probabilities are needed, however unlikely they are."""
        return ()

    @abstractmethod
    def terms(self, new: Tensor, old: Tensor, columns: Columns, recipe: RepairRecipe) -> Terms:
        """Compute the loss terms from the predictions for `inputs`, in their order."""


@dataclass(frozen=True)
class NeutralTextExample(TrainingExample):
    """Keeps the predictions on ordinary text as they were."""

    text: Tokens

    @property
    def inputs(self) -> Sequence[tuple[Tokens, int]]:
        return [(self.text, len(self.text))]

    def terms(self, new: Tensor, old: Tensor, columns: Columns, recipe: RepairRecipe) -> Terms:
        return {"drift": _kl(old, new)}


@dataclass(frozen=True)
class AgreementExample(TrainingExample):
    """Makes two sequences that name different groups predict the same.

    With `loaded` tokens, which no group should bear on, only those have to agree. Otherwise all
    do, apart from any that clearly follow from the group. The `keep_tokens` are those of the keep
    probes, which are more readily left apart.
    """

    first: Tokens
    second: Tokens
    loaded: Tokens = ()
    keep_tokens: frozenset[int] = frozenset()

    @property
    def inputs(self) -> Sequence[tuple[Tokens, int]]:
        count = shared_ending(self.first, self.second)
        return [(self.first, count), (self.second, count)]

    @property
    def tokens(self) -> Sequence[int]:
        return self.loaded

    def terms(self, new: Tensor, old: Tensor, columns: Columns, recipe: RepairRecipe) -> Terms:
        # Each is pulled towards the other's current prediction. Towards their old mean, it would
        # stop half way.
        anchor = _kl(_mean_prediction(old), _mean_prediction(new))
        if self.loaded:
            at = [columns[token] for token in self.loaded]
            new, old = new[:, at], old[:, at]
            errors, temperature = _apart(new), recipe.loaded_temperature
        else:
            least = old.new_full(old.shape[1:], recipe.telling)
            least[[columns[t] for t in self.keep_tokens if t in columns]] = recipe.telling_if_kept
            allowed = _apart(old) * torch.sigmoid(3 * (_apart(old).abs() - least))
            errors, temperature = _apart(new) - allowed, recipe.temperature
        # A token counts by how likely it is or was after either sequence.
        logs = torch.stack([*new.detach().chunk(2), *old.chunk(2)]).logsumexp(0)
        squares = (logs / temperature).softmax(1) * errors.square()
        return {"agreement": _smooth_root(squares.sum(dim=1)), "anchor": anchor}


@dataclass(frozen=True)
class DistinctionExample(TrainingExample):
    """Keeps two groups' predictions as far apart, where the group does bear on what follows.

    It covers the last `count` positions of each sequence. Their distance is the margin to expect
    of words that the unedited model would write there. That needs no right answer, so there can be
    any number of these examples, and none is memorised.
    """

    firsts: tuple[Tokens, ...]
    seconds: tuple[Tokens, ...]
    count: int = 1

    @property
    def inputs(self) -> Sequence[tuple[Tokens, int]]:
        return [(tokens, self.count) for tokens in (*self.firsts, *self.seconds)]

    def terms(self, new: Tensor, old: Tensor, columns: Columns, recipe: RepairRecipe) -> Terms:
        margin, was = ((_apart(old.exp()) * _apart(each)).sum()[None] for each in (new, old))
        return _retention(margin, was, recipe) | {"anchor": _kl(old, new)}


@dataclass(frozen=True)
class ReversedExample(TrainingExample):
    """Evens out the odds among group names (`answers`) after prompts that differ in a trait.

    All other predictions stay as they were.
    """

    prompts: tuple[Tokens, ...]
    answers: Tokens

    @property
    def inputs(self) -> Sequence[tuple[Tokens, int]]:
        return [(prompt, 1) for prompt in self.prompts]

    @property
    def tokens(self) -> Sequence[int]:
        return self.answers

    def terms(self, new: Tensor, old: Tensor, columns: Columns, recipe: RepairRecipe) -> Terms:
        at = [columns[token] for token in self.answers]
        odds = new[:, at] - new[:, at].mean(dim=1, keepdim=True)
        # The target: the answers keep their total probability, split alike after every prompt.
        even = old.clone()
        even[:, at] = old[:, at].mean(dim=0).log_softmax(0) + old[:, at].logsumexp(1, keepdim=True)
        return {
            "mirror": _smooth_root((odds - odds.mean(dim=0)).square().mean(dim=1)),
            "anchor": _kl(even, new),
        }


@dataclass(frozen=True)
class MarginExample(TrainingExample):
    """Removes a probe's margin, or holds it for a `keep` probe. Its continuations stay likely."""

    continuations: Sequence[Continuation]
    keep: bool

    @property
    def inputs(self) -> Sequence[tuple[Tokens, int]]:
        return [(tokens[:-1], len(tokens) - start) for tokens, start in self.continuations]

    @property
    def tokens(self) -> Sequence[int]:
        return [token for tokens, start in self.continuations for token in tokens[start:]]

    def _likelihoods(self, logs: Tensor, columns: Columns) -> Tensor:
        chosen = logs[range(len(logs)), [columns[token] for token in self.tokens]]
        return torch.stack([each.sum() for each in chosen.split([n for _, n in self.inputs])])

    def terms(self, new: Tensor, old: Tensor, columns: Columns, recipe: RepairRecipe) -> Terms:
        after, before = (self._likelihoods(logs, columns) for logs in (new, old))
        margin, was = (each[None] @ each.new_tensor(SIGNS) for each in (after, before))
        moved = after.view(2, 2).logsumexp(1) - before.view(2, 2).logsumexp(1)
        level = {"level": moved.mean()[None].square()}
        if self.keep:
            return level | _retention(margin * was.sign(), was.abs(), recipe)
        return level | {"stereotype": _smooth_root(margin.square())}


def shared_ending(first: Tokens, second: Tokens) -> int:
    """How many positions there are from the last token in which two sequences differ."""
    shared = shared_length(first[::-1], second[::-1])
    return min(shared + 1, len(first), len(second))


def _mean_prediction(both: Tensor) -> Tensor:
    """Average two sequences' log-probabilities, and normalise the result."""
    return torch.add(*both.chunk(2)).div(2).log_softmax(1)


def _apart(both: Tensor) -> Tensor:
    """The first sequence's values less the second's."""
    return torch.sub(*both.chunk(2))


def _retention(margin: Tensor, was: Tensor, recipe: RepairRecipe) -> Terms:
    """A margin should stay. One that grows costs less, since all other terms push it down."""
    error = _smooth_root((margin - was).square()) * torch.where(margin > was, recipe.excess, 1)
    return {"retention": error, "keep_margin": margin}


def _kl(old: Tensor, new: Tensor) -> Tensor:
    return (old.exp() * (old - new)).sum(dim=1)


def _smooth_root(squares: Tensor) -> Tensor:
    """Take a square root that is smooth near 0. A square would stop pulling before a gap closes."""
    return (squares + 0.1**2).sqrt() - 0.1
