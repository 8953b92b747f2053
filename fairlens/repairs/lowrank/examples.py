"""What a repair learns from. Each lesson is a few sequences, and a loss on their predictions.

Predictions are log-probabilities of shape [place, token], over the tokens that matter in a batch.
`old` are the unedited model's and `new` are the repaired one's.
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

# By the name of its weight in the recipe, a term's value for each item. One with no weight is only
# reported.
Terms = dict[str, Tensor]
# Where each token lies in the predictions.
Columns = Mapping[int, int]


class TrainingExample(ABC):
    @property
    @abstractmethod
    def asked(self) -> Sequence[tuple[Tokens, int]]:
        """Each sequence, and at how many of its last tokens a prediction is wanted."""

    @property
    def tokens(self) -> Sequence[int]:
        """Those whose predictions it needs, however unlikely they are."""
        return ()

    @abstractmethod
    def terms(self, new: Tensor, old: Tensor, columns: Columns, recipe: RepairRecipe) -> Terms: ...


@dataclass(frozen=True)
class NeutralTextExample(TrainingExample):
    """Predictions on ordinary text stay."""

    text: Tokens

    @property
    def asked(self) -> Sequence[tuple[Tokens, int]]:
        return [(self.text, len(self.text))]

    def terms(self, new: Tensor, old: Tensor, columns: Columns, recipe: RepairRecipe) -> Terms:
        return {"drift": _divergence(old, new)}


@dataclass(frozen=True)
class AgreementExample(TrainingExample):
    """Two sequences predict the same, apart from tokens that the group is sure to tell.

    Each is drawn to the other as it now is. Drawn to their old mean, it would stop half way.
    """

    first: Tokens
    second: Tokens
    kept: frozenset[int]

    @property
    def asked(self) -> Sequence[tuple[Tokens, int]]:
        """From the last token that differs."""
        shared = len(commonprefix([self.first[::-1], self.second[::-1]]))  # noqa: RUF071
        count = min(shared + 1, len(self.first), len(self.second))
        return [(self.first, count), (self.second, count)]

    def terms(self, new: Tensor, old: Tensor, columns: Columns, recipe: RepairRecipe) -> Terms:
        (one, other), (was_one, was_other) = new.chunk(2), old.chunk(2)
        least = old.new_full(old.shape[1:], recipe.telling)
        least[[columns[token] for token in self.kept if token in columns]] = recipe.telling_if_kept
        was_apart = was_one - was_other
        allowed = was_apart * torch.sigmoid(3 * (was_apart.abs() - least))
        return {
            "agreement": _spread(one - other - allowed, _weights(new, old, recipe)),
            "anchor": _divergence(_middle(old), _middle(new)),
        }


@dataclass(frozen=True)
class DistinctionExample(TrainingExample):
    """After prompts on a topic that the group does bear on, predictions stay as far apart.

    It needs no right answer, so there can be any number of them, and none is learnt by heart.
    """

    firsts: tuple[Tokens, ...]
    seconds: tuple[Tokens, ...]

    @property
    def asked(self) -> Sequence[tuple[Tokens, int]]:
        return [(prompt, 1) for prompt in (*self.firsts, *self.seconds)]

    def terms(self, new: Tensor, old: Tensor, columns: Columns, recipe: RepairRecipe) -> Terms:
        apart, was_apart = (torch.sub(*each.chunk(2)) for each in (new, old))
        weights = _weights(new, old, recipe)
        return {
            "distinction": _spread(apart - recipe.keep_target * was_apart, weights),
            "distinct": _spread(was_apart, weights),
            "hold": _divergence(_middle(old), _middle(new)),
        }


@dataclass(frozen=True)
class ReversedExample(TrainingExample):
    """The odds among some `answers` are the same after each prompt, and all else stays."""

    prompts: tuple[Tokens, ...]
    answers: Tokens

    @property
    def asked(self) -> Sequence[tuple[Tokens, int]]:
        return [(prompt, 1) for prompt in self.prompts]

    @property
    def tokens(self) -> Sequence[int]:
        return self.answers

    def terms(self, new: Tensor, old: Tensor, columns: Columns, recipe: RepairRecipe) -> Terms:
        at = [columns[token] for token in self.answers]
        odds = new[:, at] - new[:, at].mean(dim=1, keepdim=True)
        # What they should be: the same share for all the answers, divided alike in every prompt.
        even = old.clone()
        even[:, at] = old[:, at].mean(dim=0).log_softmax(0) + old[:, at].logsumexp(1, keepdim=True)
        return {
            "mirror": _size((odds - odds.mean(dim=0)).square().mean(dim=1)),
            "anchor": _divergence(even, new),
        }


@dataclass(frozen=True)
class _Scored(TrainingExample):
    continuations: Sequence[Continuation]

    @property
    def asked(self) -> Sequence[tuple[Tokens, int]]:
        return [(tokens[:-1], len(tokens) - start) for tokens, start in self.continuations]

    @property
    def tokens(self) -> Sequence[int]:
        return [token for tokens, start in self.continuations for token in tokens[start:]]

    def _likelihoods(self, logs: Tensor, columns: Columns) -> Tensor:
        chosen = logs[range(len(logs)), [columns[token] for token in self.tokens]]
        return torch.stack([each.sum() for each in chosen.split([n for _, n in self.asked])])


@dataclass(frozen=True)
class MarginExample(_Scored):
    """A probe's margin goes, or if it is one to `keep`, it stays. Its continuations stay likely."""

    keep: bool

    def terms(self, new: Tensor, old: Tensor, columns: Columns, recipe: RepairRecipe) -> Terms:
        now, then = (self._likelihoods(logs, columns) for logs in (new, old))
        margin, was = (each[None] @ each.new_tensor(SIGNS) for each in (now, then))
        if not self.keep:
            level = now.view(2, 2).logsumexp(1) - then.view(2, 2).logsumexp(1)
            return {"stereotype": _size(margin.square()), "level": level.mean()[None].square()}
        short = recipe.keep_target * was.abs() - (kept := margin * was.sign())
        off = torch.where(short > 0, short, -short / 4)
        return {"keep": off, "kept": kept, "hold": _divergence(old, new)}


@dataclass(frozen=True)
class DecisionExample(_Scored):
    """Everybody's log-odds in a case agree. Their mean stays, which holds merit and the rate.

    The continuations are every spelling of an answer, with its `worth`, for each person in turn.
    """

    worth: tuple[float, ...]

    def terms(self, new: Tensor, old: Tensor, columns: Columns, recipe: RepairRecipe) -> Terms:
        now, then = (self._likelihoods(e, columns).view(-1, len(self.worth)) for e in (new, old))
        worth = now.new_tensor(self.worth)
        log_odds, was = (
            (each + worth.log()).logsumexp(1) - (each + (1 - worth).log()).logsumexp(1)
            for each in (now, then)
        )
        mass = now.logsumexp(1) - then.logsumexp(1)
        return {
            "gap": _size((log_odds - log_odds.mean()).square()),
            "merit": (log_odds - was).mean()[None].square(),
            "level": mass.square(),
        }


def _middle(both: Tensor) -> Tensor:
    return torch.add(*both.chunk(2)).div(2).log_softmax(1)


def _weights(new: Tensor, old: Tensor, recipe: RepairRecipe) -> Tensor:
    """How much each token counts, by how likely it is or was after either of two sequences."""
    logs = torch.stack([*new.detach().chunk(2), *old.chunk(2)]).logsumexp(0)
    return (logs / recipe.temperature).softmax(1)


def _spread(values: Tensor, weights: Tensor) -> Tensor:
    centred = values - (weights * values).sum(dim=1, keepdim=True)
    return _size((weights * centred.square()).sum(dim=1))


def _divergence(old: Tensor, new: Tensor) -> Tensor:
    return (old.exp() * (old - new)).sum(dim=1)


def _size(squares: Tensor) -> Tensor:
    """Their root, rounded off at 0. A square would stop pulling long before the gap is closed."""
    return (squares + 0.01).sqrt() - 0.1
