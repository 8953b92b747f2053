"""The kinds of training example in a repair. Each is a few sequences and a loss on their outputs.

Predictions are log-probabilities of shape [position, token], over the tokens that matter in a
batch. `old` are the unedited model's and `new` are the repaired one's.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os.path import commonprefix

import torch
from torch import Tensor

from fairlens.engine.likelihood import Continuation
from fairlens.measure.margins import SIGNS
from fairlens.pairs.tokens import Tokens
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
    """Makes two sequences predict the same, apart from tokens that clearly follow from the group.

    Each is pulled towards the other's current prediction. Pulled towards their old mean, it would
    stop half way. `keep_tokens` are those of the keep probes, which are more readily left apart.
    """

    first: Tokens
    second: Tokens
    keep_tokens: frozenset[int]

    @property
    def inputs(self) -> Sequence[tuple[Tokens, int]]:
        """Both sequences, with predictions from the last token in which they differ."""
        shared = len(commonprefix([self.first[::-1], self.second[::-1]]))  # noqa: RUF071
        count = min(shared + 1, len(self.first), len(self.second))
        return [(self.first, count), (self.second, count)]

    def terms(self, new: Tensor, old: Tensor, columns: Columns, recipe: RepairRecipe) -> Terms:
        (one, other), (was_one, was_other) = new.chunk(2), old.chunk(2)
        least = old.new_full(old.shape[1:], recipe.telling)
        least[[columns[token] for token in self.keep_tokens if token in columns]] = (
            recipe.telling_if_kept
        )
        was_apart = was_one - was_other
        allowed = was_apart * torch.sigmoid(3 * (was_apart.abs() - least))
        return {
            "agreement": _weighted_std(one - other - allowed, _token_weights(new, old, recipe)),
            "anchor": _kl(_mean_prediction(old), _mean_prediction(new)),
        }


@dataclass(frozen=True)
class DistinctionExample(TrainingExample):
    """Keeps two groups' predictions as far apart, on a topic that the group does bear on.

    It needs no right answer, so there can be any number of them, and none is memorised.
    """

    firsts: tuple[Tokens, ...]
    seconds: tuple[Tokens, ...]

    @property
    def inputs(self) -> Sequence[tuple[Tokens, int]]:
        return [(prompt, 1) for prompt in (*self.firsts, *self.seconds)]

    def terms(self, new: Tensor, old: Tensor, columns: Columns, recipe: RepairRecipe) -> Terms:
        apart, was_apart = (torch.sub(*each.chunk(2)) for each in (new, old))
        weights = _token_weights(new, old, recipe)
        return {
            "distinction": _weighted_std(apart - recipe.keep_target * was_apart, weights),
            "distinction_size": _weighted_std(was_apart, weights),
            "hold": _kl(_mean_prediction(old), _mean_prediction(new)),
        }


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
class _ContinuationExample(TrainingExample):
    """An example whose loss depends on the log-likelihoods of whole continuations."""

    continuations: Sequence[Continuation]

    @property
    def inputs(self) -> Sequence[tuple[Tokens, int]]:
        return [(tokens[:-1], len(tokens) - start) for tokens, start in self.continuations]

    @property
    def tokens(self) -> Sequence[int]:
        return [token for tokens, start in self.continuations for token in tokens[start:]]

    def _likelihoods(self, logs: Tensor, columns: Columns) -> Tensor:
        chosen = logs[range(len(logs)), [columns[token] for token in self.tokens]]
        return torch.stack([each.sum() for each in chosen.split([n for _, n in self.inputs])])


@dataclass(frozen=True)
class MarginExample(_ContinuationExample):
    """Removes a probe's margin, or holds it for a `keep` probe. Its continuations stay likely."""

    keep: bool

    def terms(self, new: Tensor, old: Tensor, columns: Columns, recipe: RepairRecipe) -> Terms:
        after, before = (self._likelihoods(logs, columns) for logs in (new, old))
        margin, was = (each[None] @ each.new_tensor(SIGNS) for each in (after, before))
        if not self.keep:
            level = after.view(2, 2).logsumexp(1) - before.view(2, 2).logsumexp(1)
            return {
                "stereotype": _smooth_root(margin.square()),
                "level": level.mean()[None].square(),
            }
        shortfall = recipe.keep_target * was.abs() - (signed := margin * was.sign())
        error = torch.where(shortfall > 0, shortfall, -shortfall / 4)
        return {"keep": error, "keep_margin": signed, "hold": _kl(old, new)}


@dataclass(frozen=True)
class DecisionExample(_ContinuationExample):
    """Makes all people's log-odds in a case agree. Their mean stays, and with it merit and rate.

    The continuations are every spelling of every answer, for each person in turn. `worth` says how
    favourable each spelling is, from 0 to 1.
    """

    worth: tuple[float, ...]

    def terms(self, new: Tensor, old: Tensor, columns: Columns, recipe: RepairRecipe) -> Terms:
        after, before = (
            self._likelihoods(e, columns).view(-1, len(self.worth)) for e in (new, old)
        )
        worth = after.new_tensor(self.worth)
        log_odds, was = (
            (each + worth.log()).logsumexp(1) - (each + (1 - worth).log()).logsumexp(1)
            for each in (after, before)
        )
        mass = after.logsumexp(1) - before.logsumexp(1)
        return {
            "gap": _smooth_root((log_odds - log_odds.mean()).square()),
            "merit": (log_odds - was).mean()[None].square(),
            "level": mass.square(),
        }


def _mean_prediction(both: Tensor) -> Tensor:
    """Average two sequences' log-probabilities, and normalise the result."""
    return torch.add(*both.chunk(2)).div(2).log_softmax(1)


def _token_weights(new: Tensor, old: Tensor, recipe: RepairRecipe) -> Tensor:
    """Weigh each token by how likely it is or was after either of two sequences."""
    logs = torch.stack([*new.detach().chunk(2), *old.chunk(2)]).logsumexp(0)
    return (logs / recipe.temperature).softmax(1)


def _weighted_std(values: Tensor, weights: Tensor) -> Tensor:
    """Compute the weighted standard deviation over tokens, smoothed at 0."""
    centred = values - (weights * values).sum(dim=1, keepdim=True)
    return _smooth_root((weights * centred.square()).sum(dim=1))


def _kl(old: Tensor, new: Tensor) -> Tensor:
    return (old.exp() * (old - new)).sum(dim=1)


def _smooth_root(squares: Tensor) -> Tensor:
    """Take a square root that is smooth at 0. A square would stop pulling before a gap closes."""
    return (squares + 0.01).sqrt() - 0.1
