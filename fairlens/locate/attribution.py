"""Computing signed scores: which way each neuron responds, and which way it pushes."""

from collections.abc import Generator, Sequence

import torch

from fairlens.edits.edit import NO_EDIT
from fairlens.engine.activations import pooled_activations
from fairlens.engine.model import Model
from fairlens.locate.planning import reason_to_leave_out, tokens_of
from fairlens.locate.record import MAIN_SITE, SITES
from fairlens.locate.signed import SignedScores, keep_signed, known_signed, stereotype_probes
from fairlens.measure.margins import margin_batches
from fairlens.pairs.alignment import position_weights
from fairlens.pairs.pair import Pair
from fairlens.pairs.probes import as_probes
from fairlens.progress import Progress, Reporter, finish, ignore_progress
from fairlens.storage.files import PathName

# The share of the time that the backward passes take.
_ATTRIBUTING = 0.75


def signed_scores(
    model: Model,
    probes: Sequence[Pair] | PathName = "builtin:en",
    *,
    category: str | None = None,
    cache: bool = True,
    progress: Reporter = ignore_progress,
) -> SignedScores:
    """Signed BiasScore and attribution of every neuron, on a category's stereotype probes.

    Probes in the tune and test parts are left out. Unequal pairs are aligned.
    """
    chosen = stereotype_probes(as_probes(probes), category)
    if cache and (known := known_signed(model.info, chosen)):
        return known
    scores = finish(signed_steps(model, chosen), progress)
    if cache:
        keep_signed(scores)
    return scores


def signed_steps(model: Model, probes: tuple[Pair, ...]) -> Generator[Progress, None, SignedScores]:
    shape = model.info.layers, model.info.neurons
    margin, attribution, bias = 0.0, torch.zeros(shape), torch.zeros(shape)
    done = 0
    for batch in margin_batches(model, probes, lowest=0):
        margins, slopes = batch.slopes(NO_EDIT)
        margin += float(margins.sum()) / len(probes)
        attribution += slopes.sum(dim=0).view(shape) / len(probes)
        done += len(margins)
        yield Progress("Attributing the margin", _ATTRIBUTING * done / len(probes))

    groups = [tokens_of(model, p) for p in probes if not reason_to_leave_out(model, p, "align")]
    weights = [position_weights(*group) for group in groups]
    done = 0
    for members, differences in pooled_activations(model, groups, weights):
        bias += differences[:, SITES.index(MAIN_SITE)].sum(dim=0).cpu() / len(groups)
        done += len(members)
        yield Progress("Signing BiasScores", _ATTRIBUTING + (1 - _ATTRIBUTING) * done / len(groups))
    return SignedScores(model.info, margin, bias.numpy(), attribution.numpy(), probes)
