"""The baseline: linear erasure (LEACE, Belrose et al., 2023) at the same place as MQAR."""

from concept_erasure import LeaceEraser
from torch import Tensor

from fairlens.repairs.mqar.regulariser import Eraser
from fairlens.repairs.mqar.targets import Targets


def fit_eraser(inputs: Tensor, targets: Targets) -> Eraser:
    """It erases the differences between the groups of each attribute, at their cue tokens."""
    bits, known = targets.bits(targets.groups), targets.weights(targets.groups) > 0
    # Centred within an attribute, the labels do not ask to erase that a token is a cue at all.
    concept = (bits - bits.sum(dim=0) / known.sum(dim=0).clamp(min=1)) * known
    concept /= concept.std(dim=0).clamp(min=1e-6)
    found = LeaceEraser.fit(
        inputs[targets.used].double(), concept.double(), constrain_cov_trace=False
    )
    return Eraser(found.bias.float(), found.proj_left.float(), found.proj_right.float())
