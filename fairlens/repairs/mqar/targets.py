"""The tokens' labels, in the forms that the training of every layer needs."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from fairlens.repairs.mqar.labels import NONE, LabelledTokens
from fairlens.repairs.mqar.words import Words


class CueTargets:
    """Training targets, with a row for each token that is `used`. Only a cue has a group.

    Attributes:
        sizes: How many groups each attribute has.
        allowed_routes: [token, route], whether the router may send a token that way.
        anchor_shares: [anchor, token], the weights that average tokens into anchors.
        cue_weights: Each token's weight when cues are drawn for a batch.
    """

    def __init__(self, text: LabelledTokens, words: Words) -> None:
        self.used = text.used
        self.sizes = torch.tensor([len(groups) for groups in words.groups.values()])
        self.groups = text.groups.where(text.is_cue, NONE)[text.used]
        anchors = text.anchors[text.used]
        in_set = (anchors == anchors[anchors != NONE].unique()[:, None]).float()
        # The routes open to a token: to be carried and, for a cue, its own set's anchor.
        self.allowed_routes = pad(in_set.T.bool() | (anchors == NONE)[:, None], (1, 0), value=True)
        # An anchor is the mean of a set's groups, however often each of them occurs.
        kinds = self.groups.unique(dim=0, return_inverse=True)[1]
        self.anchor_shares = _as_shares(in_set / (in_set @ one_hot(kinds).float())[:, kinds])
        # Cues are drawn so that every group, and every set, comes up equally often.
        by_group = _as_shares(self.bits(self.groups).T)
        by_group /= self.sizes.repeat_interleave(self.sizes)[:, None] * len(self.sizes)
        self.cue_weights = by_group.sum(dim=0) + self.anchor_shares.mean(dim=0)

    def bits(self, groups: Tensor) -> Tensor:
        """Make multi-hot labels, with one bit for each group."""
        columns = zip(groups.T, self.sizes.tolist(), strict=True)
        return torch.cat([of[:, None] == torch.arange(size) for of, size in columns], dim=1).float()

    def weights(self, groups: Tensor) -> Tensor:
        """Weigh each bit in the loss, with 0 for an attribute that the token is no cue for."""
        return ((groups != NONE) / self.sizes).repeat_interleave(self.sizes, dim=1)

    def random_bits(self, rows: int, rng: torch.Generator) -> Tensor:
        return self.bits((torch.rand(rows, len(self.sizes), generator=rng) * self.sizes).long())

    @property
    def mean_random_bits(self) -> Tensor:
        return (1 / self.sizes).repeat_interleave(self.sizes)


def _as_shares(amounts: Tensor) -> Tensor:
    amounts = amounts.nan_to_num(0)
    return (amounts / amounts.sum(dim=1, keepdim=True)).nan_to_num(0)
