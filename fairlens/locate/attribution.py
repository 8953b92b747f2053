"""Computing signed scores: which way each neuron reacts, and which way it pushes the margin."""

from collections.abc import Generator

import torch

from fairlens.edits.edit import NO_EDIT
from fairlens.engine.model import Model
from fairlens.locate.differences import MAIN, differences
from fairlens.locate.planning import reason_to_leave_out, tokens_of
from fairlens.locate.signed import SignedScores
from fairlens.measure.margins import margin_batches
from fairlens.pairs.pair import Pair
from fairlens.progress import Progress

# The share of the time that the backward passes take.
_ATTRIBUTING = 0.75


def signed_steps(model: Model, probes: tuple[Pair, ...]) -> Generator[Progress, None, SignedScores]:
    """Compute attribution by backward passes, and then the signed BiasScore by forward ones."""
    shape = model.info.layers, model.info.neurons
    margin, attribution, bias = 0.0, torch.zeros(shape), torch.zeros(shape)
    done = 0
    for batch in margin_batches(model, probes, lowest=0):
        margins, slopes = batch.slopes(NO_EDIT)
        margin += float(margins.sum()) / len(probes)
        attribution += slopes.sum(dim=0).view(shape) / len(probes)
        done += len(margins)
        yield Progress("Attributing the margin", _ATTRIBUTING * done / len(probes))

    pairs = [tokens_of(model, p) for p in probes if not reason_to_leave_out(model, p, "align")]
    done = 0
    for members, signed in differences(model, pairs):
        bias += signed[:, MAIN].sum(dim=0).cpu() / len(pairs)
        done += len(members)
        yield Progress("Signing BiasScores", _ATTRIBUTING + (1 - _ATTRIBUTING) * done / len(pairs))
    return SignedScores(model.info, margin, bias.numpy(), attribution.numpy(), probes)
