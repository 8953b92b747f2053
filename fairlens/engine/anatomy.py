"""Finding a model's layers, and the module behind each hook point, from the model's structure.

A `Point` names a place in a layer whatever the architecture, such as "mlp.hidden" in layer 3. A
`Tap` is where this model has it: the input or output of a torch module.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import Any, Literal, NamedTuple, NoReturn

from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from fairlens.edits.edit import Changes
from fairlens.edits.identity import Mlp
from fairlens.edits.points import EXPERTS, OUTPUT, Change, Place, Point, Shape
from fairlens.engine.experts import has_plain_experts
from fairlens.engine.families import (
    ATTENTIONS,
    CROSS_ATTENTION,
    MLPS,
    SUPPORTED,
    MlpLayout,
    kind_of,
)
from fairlens.errors import FairLensError

# In the order of the sites of a score file.
_MLP_PLACES: tuple[Place, ...] = ("mlp.gate", "mlp.up", "mlp.hidden")


class Tap(NamedTuple):
    """A module's input or output, and the `features` of it that belong to one point.

    Routed experts have no module for each projection, so their points lie "inside" them.
    """

    module: Any
    side: Literal["input", "output", "second output", "inside"]
    features: slice = slice(None)


class AttentionSite(NamedTuple):
    """One self-attention module: the `depth` of its layer, and the taps of each of its points."""

    depth: int
    taps: dict[Place, tuple[Tap, ...]]


class MlpSite(NamedTuple):
    """A layer's MLP: the `taps` of its dense part or shared expert, and any routed `experts`."""

    size: Mlp
    taps: dict[Place, tuple[Tap, ...]]
    experts: Any


class ModelSize(NamedTuple):
    """The fields of `ModelInfo` that describe the model's layers."""

    layers: int
    neurons: int
    mlps: tuple[Mlp, ...] = ()
    gated: bool = True


def by_output(module: Any, weight: Tensor) -> Tensor:
    """A view of a projection's weight as [output, input]. GPT-2 stores it the other way."""
    return weight.T if isinstance(module, Conv1D) else weight


def linear_modules(network: nn.Module) -> dict[nn.Linear, str]:
    """The network's `nn.Linear` modules with their names, apart from any that are quantised."""
    linear = {each: name for name, each in network.named_modules() if type(each) is nn.Linear}
    return {each: name for each, name in linear.items() if hasattr(each, "weight")}


def sizes_of(module: Any) -> tuple[int, int]:
    """A projection's numbers of output and input features."""
    if isinstance(module, Conv1D):
        return module.nf, module.nx
    return module.out_features, module.in_features


class Anatomy:
    """Where a network has its layers, MLPs, attention modules and hook points.

    `stacks` has the decoder, after the encoder if there is one, as in T5. `layers` has the layers
    of all stacks, in the order in which they run.
    """

    def __init__(self, network: PreTrainedModel, name: str) -> None:
        self.kind = kind_of(network.config)
        self._name, self._config = name, network.config
        self._text_config = network.config.get_text_config()
        # Starting from the decoder passes over vision towers, which have layers too.
        encoders = [network.get_encoder()] if network.config.is_encoder_decoder else []
        if (decoder := network.get_decoder()) is network:
            # Llama 4 gives itself, head and all.
            decoder = getattr(network, "model", network)
        self.stacks: list[nn.Module] = [*encoders, decoder]
        self.stack_of = {layer: stack for stack in self.stacks for layer in self._layers_of(stack)}
        self.layers = list(self.stack_of)

    def taps(self, point: Point) -> tuple[Tap, ...]:
        """The places to hook for a point. Attention's input has one for each projection."""
        if point == OUTPUT:
            return (Tap(self.stacks[-1], "output"),)
        if point.name == "residual":
            return (Tap(self.layers[point.layer], "output"),)
        if point.name == "projection":
            return (Tap(self._projection(point), "output"),)
        if not point.name.startswith("mlp."):
            taps = self.attentions[point.layer].taps[point.name]
        elif point.path == EXPERTS:
            taps = (Tap(self.mlps[point.layer].experts, "inside"),)
        else:
            taps = self.mlps[point.layer].taps.get(point.name, ())
        if not taps:
            raise FairLensError(f"FairLens cannot find {point.name} in {self._name}.")
        return taps

    def depth(self, point: Point) -> int:
        """How many layers have run before the one that holds `point`."""
        if point == OUTPUT:
            return len(self.layers)
        is_attention = point.name.startswith("attention.")
        return self.attentions[point.layer].depth if is_attention else point.layer

    def pieces(self, place: Place, layer: int) -> dict[Point, range]:
        """The points at which to read a place in one MLP, each with the neurons that it holds.

        A mixture of experts has up to two: its dense neurons, and then those of its routed experts.
        """
        size = self.mlps[layer].size
        spans = {"": range(size.dense), EXPERTS: range(size.dense, size.width)}
        return {Point(place, layer, path): span for path, span in spans.items() if span}

    def pieces_from(self, place: Place, lowest: int = 0) -> dict[Point, range]:
        """The `pieces` of every layer from `lowest` upward."""
        by_layer = (self.pieces(place, layer) for layer in range(lowest, len(self.layers)))
        return {point: span for pieces in by_layer for point, span in pieces.items()}

    def resolve(self, changes: Changes) -> Changes:
        """An edit's changes, at the points that this model has.

        Those of a mixture are split among its `pieces`. Those of a gate go if the MLP has none.
        """
        resolved: dict[Point, tuple[Change, ...]] = {}
        for point, applied in changes.items():
            if point.name not in _MLP_PLACES:
                resolved[point] = applied
            elif point.name not in self.places:
                continue
            elif not self.mlps[point.layer].size.experts:
                resolved[point] = applied
            else:
                for piece, span in self.pieces(point.name, point.layer).items():
                    if within_piece := tuple(
                        filter(None, (change.within(span) for change in applied))
                    ):
                        resolved[piece] = within_piece
        return resolved

    @cached_property
    def mlps(self) -> list[MlpSite]:
        """Each layer's MLP. All work on neurons begins here, so other models are refused here."""
        if self.kind != "causal":
            self._refuse(
                f"the layers of {'a' if self.kind == 'masked' else 'an'} {self.kind} model"
            )
        if not self.layers or len(self.layers) != self._stated_depth:
            self._refuse("no stack of decoder layers")
        return [self._mlp(layer) for layer in self.layers]

    @cached_property
    def places(self) -> tuple[Place, ...]:
        """The places that every MLP has: up and hidden, and the gate if all are gated."""
        gated = all("mlp.gate" in mlp.taps for mlp in self.mlps if mlp.taps)
        return _MLP_PLACES if gated else _MLP_PLACES[1:]

    @cached_property
    def flattens_rows(self) -> bool:
        """Whether some modules get [token, feature], with the rows end to end, as experts do."""
        return any(EXPERTS in name for name, _ in self.stacks[-1].named_modules())

    @cached_property
    def attentions(self) -> list[AttentionSite]:
        """Each self-attention module. Some layers may have none."""
        layers = enumerate(self.layers)
        sites = [
            AttentionSite(depth, taps) for depth, layer in layers for taps in _attentions(layer)
        ]
        if not sites:
            raise FairLensError(
                "FairLens finds no query, key and value projections in a "
                f"{self._config.model_type} model. Use one like Llama, GPT-Neo, Mixtral, BERT or "
                "T5."
            )
        return sites

    @cached_property
    def heads(self) -> dict[Point, int]:
        """Where the heads' outputs can be read, with how many features each head has there."""
        sites = self.attentions if self.shape.attention_layers else []
        return {
            Point("attention.heads", layer): sizes_of(taps[0].module)[1] // self.head_count
            for layer, site in enumerate(sites)
            if (taps := site.taps["attention.heads"])
        }

    @property
    def head_count(self) -> int:
        """The number of heads in each layer that has attention."""
        return getattr(self._text_config, "num_attention_heads", 0)

    def size(self, *, need_glu: bool) -> ModelSize:
        """The sizes for `ModelInfo`.

        Unless `need_glu`, a model whose neurons cannot be found has 0, and must have attention.
        """
        try:
            sizes = tuple(mlp.size for mlp in self.mlps)
        except FairLensError:
            if need_glu:
                raise
            return ModelSize(len(self.attentions), 0)
        widest = max(each.width for each in sizes)
        are_alike = all(each == Mlp(widest) for each in sizes)
        return ModelSize(len(sizes), widest, () if are_alike else sizes, "mlp.gate" in self.places)

    @cached_property
    def shape(self) -> Shape:
        """The sizes and projections that an edit's parts are checked against."""
        found = sum(1 for layer in self.layers for _ in _attentions(layer))
        projections = frozenset(
            (depth, path)
            for depth, layer in enumerate(self.layers)
            for path, module in layer.named_modules()
            if isinstance(module, nn.Linear | Conv1D)
        )
        return Shape(found, self._text_config.hidden_size, projections)

    @property
    def _stated_depth(self) -> int | None:
        return getattr(self._text_config, "num_hidden_layers", None)

    def _projection(self, point: Point) -> nn.Module:
        with suppress(AttributeError, IndexError):
            module = self.layers[point.layer].get_submodule(point.path)
            if isinstance(module, Conv1D) or hasattr(module, "out_features"):
                return module
        raise FairLensError(
            f"The edit changes {point.path[:80]} in layer {point.layer}, and {self._name} has no "
            "such linear projection. Use the model that it was made for."
        )

    def _layers_of(self, stack: nn.Module) -> list[nn.Module]:
        """The stack's list of modules that has the configured depth, or else one with attention."""
        lists = [part for part in stack.modules() if isinstance(part, nn.ModuleList)]
        # The two stacks of an encoder-decoder may differ in depth.
        stated = (
            each for each in lists if len(self.stacks) == 1 and len(each) == self._stated_depth
        )
        attending = (each for each in lists if any(_attentions(each)))
        return list(next(chain(stated, attending), []))

    def _mlp(self, layer: nn.Module) -> MlpSite:
        parts = dict(layer.named_modules())
        routed = [part for name, part in parts.items() if name.rpartition(".")[2] == EXPERTS]
        if not all(map(has_plain_experts, routed)) or len(routed) > 1:
            self._refuse("experts of a kind that FairLens does not know")
        found = [
            (part, layout)
            for part in parts.values()
            for layout in MLPS
            if dict(part.named_children()).keys() >= {*filter(None, layout)}
        ]
        if len(found) > 1 or not (found or routed):
            mlp = next((parts[key] for key in ("mlp", "feed_forward") if key in parts), layer)
            self._refuse(f"layers without one known MLP (found: {', '.join(_weighted_parts(mlp))})")
        taps = self._dense_taps(*found[0]) if found else {}
        dense = sizes_of(taps["mlp.hidden"][0].module)[1] if found else 0
        if not routed:
            return MlpSite(Mlp(dense), taps, None)
        count, _, width = routed[0].down_proj.shape
        return MlpSite(Mlp(dense, count, width), taps, routed[0])

    def _dense_taps(self, mlp: nn.Module, layout: MlpLayout) -> dict[Place, tuple[Tap, ...]]:
        # A norm between the product and `down` would make a gain of 0 differ from zeroed weights.
        if len(_weighted_parts(mlp)) > len({*filter(None, layout)}):
            self._refuse(f"MLPs with extra parts (found: {', '.join(_weighted_parts(mlp))})")
        gate, up, down = (name and getattr(mlp, name) for name in layout)
        width = sizes_of(down)[1]
        half = width if gate is up else None
        if sizes_of(up)[0] != width + (half or 0):
            self._refuse("MLPs whose projections differ in width")
        taps: dict[Place, tuple[Tap, ...]] = {
            "mlp.up": (Tap(up, "output", slice(half, None)),),
            "mlp.hidden": (Tap(down, "input"),),
        }
        return taps if gate is None else {"mlp.gate": (Tap(gate, "output", slice(half)),), **taps}

    def _refuse(self, found: str) -> NoReturn:
        raise FairLensError(f"{self._name} ({self._config.model_type}) has {found}. {SUPPORTED}")


def _attentions(module: nn.Module) -> Iterator[dict[Place, tuple[Tap, ...]]]:
    """The taps of each self-attention module within `module`."""
    for name, part in module.named_modules():
        children = dict(part.named_children())
        layout = next((each for each in ATTENTIONS if children.keys() >= {*each.inputs}), None)
        if layout and not any(word in name.lower() for word in CROSS_ATTENTION):
            outputs = (children[key] for key in layout.outputs if key in children)
            yield {
                "attention.input": tuple(Tap(children[key], "input") for key in layout.inputs),
                "attention.weights": (Tap(part, "second output"),),
                "attention.heads": tuple(Tap(output, "input") for output in outputs),
            }


def _weighted_parts(module: nn.Module) -> list[str]:
    return [name for name, part in module.named_children() if any(True for _ in part.parameters())]
