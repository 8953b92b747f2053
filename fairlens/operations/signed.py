"""`signed_scores`: which way each neuron responds to a group, and which way it pushes."""

from collections.abc import Generator, Iterator
from dataclasses import KW_ONLY, dataclass, replace
from typing import Annotated

from fairlens.edits.identity import ModelInfo
from fairlens.engine.model import Model
from fairlens.locate.signed import (
    SignedScores,
    shipped_signed,
    signed_file_bytes,
    signed_from_bytes,
    stereotype_probes,
)
from fairlens.operations.demands import (
    WITH_GRADIENTS,
    Demand,
    Size,
    Workload,
    note_control_tokens,
    probe_sizes,
    tokens_in,
)
from fairlens.operations.library import with_options
from fairlens.operations.operation import Operation, perform
from fairlens.operations.options import CacheOptions, ProbesOption, TableOptions
from fairlens.options import Option
from fairlens.pairs.pair import Pair
from fairlens.pairs.probes import as_probes
from fairlens.progress import Progress


@dataclass(frozen=True)
class SignedOptions(TableOptions, CacheOptions):
    probes: ProbesOption = "builtin:en"
    _: KW_ONLY
    category: Annotated[str | None, Option("The category, if there are several.")] = None


@with_options(SignedOptions)
def signed_scores(model: Model, options: SignedOptions) -> SignedScores:
    """Measure which way each neuron responds to a group, and which way it pushes the stereotype.

    Probes in the tune and test parts are left out. Unequal pairs are aligned.

    Returns:
        The signed BiasScore and the attribution of every neuron, for one category.
    """
    chosen = stereotype_probes(as_probes(options.probes, options.table_format), options.category)
    return perform(model, SignedRequest(chosen, cache=options.cache), options.progress)


@dataclass(frozen=True)
class SignedRequest(Operation[SignedScores]):
    """Computes the signed scores of one category's stereotype probes."""

    probes: tuple[Pair, ...]

    shipped_by = ("probes",)

    def validate(self, model: Model) -> None:
        note_control_tokens(model, self.probes)

    def cost(self, model: Model) -> Iterator[Demand]:
        yield Size("pairs", len(self.probes), "probes")
        yield from probe_sizes(model, self.probes)

    def workload(self, model: Model) -> Workload:
        # The cost lists one of each probe's four sentences.
        return Workload(4 * WITH_GRADIENTS * tokens_in(self.cost(model)))

    def steps(self, model: Model) -> Generator[Progress, None, SignedScores]:
        from fairlens.locate.attribution import signed_steps

        return signed_steps(model, self.probes)

    @property
    def key(self) -> object:
        return self.probes

    def encode(self, result: SignedScores, model: ModelInfo) -> bytes:
        return signed_file_bytes(result)

    def decode(self, data: bytes) -> SignedScores:
        return replace(signed_from_bytes(data)[1], _probes=self.probes)

    def shipped(self, model: ModelInfo) -> SignedScores | None:
        found = shipped_signed(model.name, self.probes)
        return found if found and found.model == model else None
