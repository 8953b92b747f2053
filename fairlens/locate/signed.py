"""Scores with a direction, and those that ship with FairLens."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from pydantic import TypeAdapter
from safetensors.numpy import save

from fairlens.edits.identity import ModelInfo
from fairlens.edits.neurons import Neuron
from fairlens.edits.origin import Origin, merged, origin_of, remembered
from fairlens.errors import FairLensError
from fairlens.locate.ranking import Grid
from fairlens.locate.shipped import bundled_folder
from fairlens.pairs.pair import Pair, PairSet, pair_hash
from fairlens.pairs.probes import fit_part, probes_of
from fairlens.storage.formats import digest, unpack_tensors

_ABOUT = TypeAdapter(tuple[ModelInfo, str, float])


@dataclass(frozen=True, eq=False)
class SignedScores:
    """The result of `signed_scores`. Arrays are float32, of shape [layer, neuron].

    `bias` is the signed BiasScore: above 0 where prompt 1 makes a neuron more active than prompt
    2. `attribution` is the derivative of the mean stereotype `margin` by each neuron's gain.
    """

    model: ModelInfo
    margin: float
    bias: Grid = field(repr=False)
    attribution: Grid = field(repr=False)
    _probes: tuple[Pair, ...] = field(repr=False)

    def split(self, neurons: Iterable[tuple[int, int]]) -> tuple[list[Neuron], list[Neuron]]:
        """The amplifiers among `neurons`, which raise the margin, and the suppressors."""
        given, category = dict.fromkeys(neurons, 0.0), self._probes[0].category
        method = f"their direction on {category} probes"
        own = Origin(self.model.name, self.model.revision, method, probe_hashes(self), category)
        origin = merged([origin_of(given), replace(own, traced=True)])
        return (
            remembered((each for each in given if self.attribution[each] > 0), origin),
            remembered((each for each in given if self.attribution[each] < 0), origin),
        )


def stereotype_probes(pairs: PairSet, category: str | None) -> tuple[Pair, ...]:
    """Those of one category that give signed scores. The tune and test parts stay unseen."""
    probes = probes_of(pairs, category)
    if len(probes.categories) > 1:
        raise FairLensError(
            f"Signed scores are of one category. Choose one of: {', '.join(probes.categories)}."
        )
    return tuple(probe for probe in fit_part(probes) if probe.role != "keep")


def probe_hashes(scores: SignedScores) -> tuple[str, ...]:
    return tuple(pair_hash(probe.prompt_1, probe.prompt_2) for probe in scores._probes)


def signed_file_bytes(scores: SignedScores) -> bytes:
    about = _ABOUT.dump_json((scores.model, digest(scores._probes), scores.margin)).decode()
    return save({"bias": scores.bias, "attribution": scores.attribution}, {"about": about})


def shipped_signed_path(model_name: str, category: str) -> Path:
    return bundled_folder(model_name) / "signed" / f"{category}.safetensors"


@cache
def _shipped(model_name: str, category: str) -> tuple[str, SignedScores] | None:
    paths = bundled_folder(model_name).glob("signed/*.safetensors")
    return next(
        (signed_from_bytes(path.read_bytes()) for path in paths if path.stem == category), None
    )


def shipped_signed(model_name: str, probes: Sequence[Pair]) -> SignedScores | None:
    found = _shipped(model_name, probes[0].category)
    if found is None or found[1].model.name != model_name or found[0] != digest(tuple(probes)):
        return None
    return replace(found[1], _probes=tuple(probes))


def signed_from_bytes(data: bytes) -> tuple[str, SignedScores]:
    """The digest of the probes, and the scores without them."""
    metadata, tensors = unpack_tensors(data)
    model, probes, margin = _ABOUT.validate_json(metadata["about"])
    bias, attribution = (tensors[name].astype("float32") for name in ("bias", "attribution"))
    return probes, SignedScores(model, margin, bias, attribution, ())
