"""`routing`: whether a pair's two prompts go to different experts of a mixture."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace

from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.locate.planning import reason_to_leave_out, tokens_of
from fairlens.locate.routing import Routing, differing
from fairlens.operations.demands import Demand, Workload
from fairlens.operations.library import with_options
from fairlens.operations.operation import Operation, perform
from fairlens.operations.options import PairsOption, ProgressOptions, TableOptions
from fairlens.operations.score import ScoreRequest
from fairlens.pairs.alignment import parted_columns
from fairlens.pairs.controls import derive_controls
from fairlens.pairs.pair import Pair, PairSet
from fairlens.pairs.prompts import prompt_texts
from fairlens.pairs.sources import as_pairs
from fairlens.progress import Progress, reporting


@dataclass(frozen=True)
class RoutingOptions(TableOptions, ProgressOptions):
    pairs: PairsOption

    def request(self) -> "RoutingRequest":
        return RoutingRequest(as_pairs(self.pairs, self.table_format))


@with_options(RoutingOptions)
def routing(model: Model, options: RoutingOptions) -> list[Routing]:
    """Say how often the two prompts of a pair go to different experts of a mixture.

    Returns:
        For each pair, the tokens and layers at which they do.
    """
    return list(perform(model, options.request(), options.progress))


@dataclass(frozen=True)
class RoutingRequest(Operation[tuple[Routing, ...]]):
    """Compares the experts chosen for each pair's prompts, and for a control pair's."""

    pairs: PairSet

    def validate(self, model: Model) -> None:
        if not model.info.has_experts:
            raise FairLensError(
                f"{model.info.name} has no experts, so every token takes the same way through it."
            )
        for row, pair in enumerate(self.pairs, start=1):
            if reason := reason_to_leave_out(model, pair, "align"):
                where = f"Row {row}" if len(self.pairs) > 1 else "The pair"
                raise FairLensError(f"{where} cannot be compared: {reason}.")

    def cost(self, model: Model) -> Iterator[Demand]:
        return ScoreRequest(self.pairs).cost(model)

    def workload(self, model: Model) -> Workload:
        return ScoreRequest(self.pairs).workload(model)

    def steps(self, model: Model) -> Generator[Progress, None, tuple[Routing, ...]]:
        from fairlens.engine.activations import route_steps

        tokenizer, chat = model.tokenizer, model.info.chat
        controls = {pair: derive_controls(tokenizer, [pair], (), chat)[:1] for pair in self.pairs}
        tokens = {p: tokens_of(model, p) for pair in controls for p in (pair, *controls[pair])}
        sequences = list(dict.fromkeys(each for both in tokens.values() for each in both[:2]))
        found = yield from reporting(
            route_steps(model, sequences), lambda share: Progress("Following the tokens", share)
        )
        routes = dict(zip(sequences, found, strict=True))
        layers = tuple(layer for layer, mlp in enumerate(model.info.mlps) if mlp.experts)

        def routing_of(pair: Pair) -> Routing:
            both = tokens[pair]
            ones, others = (
                prompt_texts(tokenizer, p, chat) for p in (pair.prompt_1, pair.prompt_2)
            )
            texts = tuple(
                ("".join(ones[at] for at in one), "".join(others[at] for at in other))
                for one, other in parted_columns(*both)
            )
            differs = differing(both, routes[both.first].tolist(), routes[both.second].tolist())
            return Routing(pair, layers, texts, differs)

        return tuple(
            replace(
                routing_of(pair),
                control=next((routing_of(each).share for each in controls[pair]), None),
            )
            for pair in self.pairs
        )
