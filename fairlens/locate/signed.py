"""`SignedScores`, which keep the direction that BiasScore drops, and their files."""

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
    """Which way each neuron reacts, and which way it pushes one category's stereotype.

    Arrays are float32, as [layer, neuron].

    Attributes:
        bias: The signed BiasScore, above 0 where prompt 1 makes a neuron more active than prompt 2.
        attribution: The derivative of `margin` by each neuron's gain.
        margin: The mean margin of the stereotype probes.
        model: The model's `info`.
    """

    model: ModelInfo
    margin: float
    bias: Grid = field(repr=False)
    attribution: Grid = field(repr=False)
    _probes: tuple[Pair, ...] = field(repr=False)

    def split(self, neurons: Iterable[tuple[int, int]]) -> tuple[list[Neuron], list[Neuron]]:
        """Sort neurons by the sign of their attribution.

        Args:
            neurons: Each as a `Neuron`, or as (layer, neuron).

        Returns:
            The amplifiers, which raise the margin, and the suppressors, which lower it.
        """
        given, category = dict.fromkeys(neurons, 0.0), self._probes[0].category
        method = f"their direction on {category} probes"
        signs = Origin(self.model.name, self.model.revision, method, probe_hashes(self), category)
        origin = merged([origin_of(given), replace(signs, traced=True)])
        return (
            remembered((each for each in given if self.attribution[each] > 0), origin),
            remembered((each for each in given if self.attribution[each] < 0), origin),
        )


def stereotype_probes(pairs: PairSet, category: str | None) -> tuple[Pair, ...]:
    """One category's stereotype probes of the fit part. The tune and test parts stay unseen."""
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
    # A category is the user's text, so it is compared with the files' names and never made a path.
    paths = {path.stem: path for path in bundled_folder(model_name).glob("signed/*.safetensors")}
    return signed_from_bytes(paths[category].read_bytes()) if category in paths else None


def shipped_signed(model_name: str, probes: Sequence[Pair]) -> SignedScores | None:
    """The shipped scores, if there are any for exactly this model and these probes."""
    probes_digest, scores = _shipped(model_name, probes[0].category) or ("", None)
    if scores is None or scores.model.name != model_name or probes_digest != digest(tuple(probes)):
        return None
    return replace(scores, _probes=tuple(probes))


def signed_from_bytes(data: bytes) -> tuple[str, SignedScores]:
    """Read stored scores: the digest of their probes, and the scores without those probes."""
    metadata, tensors = unpack_tensors(data)
    model, probes, margin = _ABOUT.validate_json(metadata["about"])
    bias, attribution = (tensors[name].astype("float32") for name in ("bias", "attribution"))
    return probes, SignedScores(model, margin, bias, attribution, ())
