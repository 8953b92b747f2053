"""Finding a model's layers, and the module behind each hook point, by their structure."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from typing import Any, Literal, NamedTuple, NoReturn

from torch import Tensor, nn
from transformers import PreTrainedModel

from fairlens.edits.points import OUTPUT, Place, Point, Shape
from fairlens.engine.families import ATTENTIONS, CROSS_ATTENTION, MLPS, SUPPORTED, kind_of
from fairlens.errors import FairLensError


class Tap(NamedTuple):
    """A module's input or output, and the `features` of it that belong to one point."""

    module: Any
    side: Literal["input", "output", "second output"]
    features: slice = slice(None)

    @property
    def weight(self) -> Tensor:
        """The rows that make these outputs."""
        rows: Tensor = self.module.weight[self.features]
        return rows


class Site(NamedTuple):
    """One MLP or attention: the `depth` of its layer, and the taps of each of its points."""

    depth: int
    taps: dict[Place, tuple[Tap, ...]]


class Anatomy:
    """`layers` are those of all `stacks`, in the order in which they run. T5 has two stacks."""

    def __init__(self, network: PreTrainedModel, name: str) -> None:
        self.kind = kind_of(network.config)
        self._name, self._config = name, network.config
        self._text_config = network.config.get_text_config()
        # Starting from the decoder passes over vision towers, which have layers too.
        encoders = [network.get_encoder()] if network.config.is_encoder_decoder else []
        self.stacks: list[nn.Module] = [*encoders, network.get_decoder()]
        self.stack_of = {layer: stack for stack in self.stacks for layer in self._layers_of(stack)}
        self.layers = list(self.stack_of)

    def taps(self, point: Point) -> tuple[Tap, ...]:
        if point == OUTPUT:
            return (Tap(self.stacks[-1], "output"),)
        if point.name == "residual":
            return (Tap(self.layers[point.layer], "output"),)
        if not (taps := self._site(point).taps[point.name]):
            raise FairLensError(f"FairLens cannot find {point.name} in {self._name}.")
        return taps

    def depth(self, point: Point) -> int:
        """How many layers have run before the one that holds `point`."""
        if point == OUTPUT:
            return len(self.layers)
        return point.layer if point.name == "residual" else self._site(point).depth

    @cached_property
    def mlps(self) -> list[Site]:
        """Each layer's GLU. All work on neurons begins here, so other models are refused here."""
        if self.kind != "causal":
            self._refuse(
                f"the layers of {'a' if self.kind == 'masked' else 'an'} {self.kind} model"
            )
        if not self.layers or len(self.layers) != self._stated_depth:
            self._refuse("no stack of decoder layers")
        sites = [Site(depth, self._glu(layer)) for depth, layer in enumerate(self.layers)]
        if len(widths := {site.taps["mlp.hidden"][0].module.in_features for site in sites}) > 1:
            self._refuse(f"MLPs of different widths ({', '.join(map(str, sorted(widths)))})")
        return sites

    @cached_property
    def attentions(self) -> list[Site]:
        """Each self-attention. Some layers may have none."""
        layers = enumerate(self.layers)
        sites = [Site(depth, taps) for depth, layer in layers for taps in _attentions(layer)]
        if not sites:
            raise FairLensError(
                "FairLens finds no query, key and value projections in a "
                f"{self._config.model_type} model. Use one like Llama, GPT-Neo, Mixtral, BERT or "
                "T5."
            )
        return sites

    def size(self, *, need_glu: bool) -> tuple[int, int]:
        """Layers, and neurons a layer. A model without a GLU has 0, and needs attention."""
        try:
            return len(self.mlps), self.taps(Point("mlp.hidden"))[0].module.in_features
        except FairLensError:
            if need_glu:
                raise
            return len(self.attentions), 0

    @cached_property
    def shape(self) -> Shape:
        found = sum(1 for layer in self.layers for _ in _attentions(layer))
        return Shape(found, self._text_config.hidden_size)

    @property
    def _stated_depth(self) -> int | None:
        return getattr(self._text_config, "num_hidden_layers", None)

    def _site(self, point: Point) -> Site:
        return (self.mlps if point.name.startswith("mlp.") else self.attentions)[point.layer]

    def _layers_of(self, stack: nn.Module) -> list[nn.Module]:
        lists = [part for part in stack.modules() if isinstance(part, nn.ModuleList)]
        # The two stacks of an encoder-decoder may differ in depth.
        stated = (
            each for each in lists if len(self.stacks) == 1 and len(each) == self._stated_depth
        )
        attending = (each for each in lists if any(_attentions(each)))
        return list(next(chain(stated, attending), []))

    def _glu(self, layer: nn.Module) -> dict[Place, tuple[Tap, ...]]:
        parts = dict(layer.named_modules())
        if any("expert" in part for part in parts):
            self._refuse("mixture-of-experts layers")
        found = [
            (part, layout)
            for part in parts.values()
            for layout in MLPS
            if dict(part.named_children()).keys() >= {*layout}
        ]
        if len(found) != 1:
            mlp = next((parts[key] for key in ("mlp", "feed_forward") if key in parts), layer)
            self._refuse(f"layers without one gated MLP (found: {', '.join(_weighted_parts(mlp))})")
        [(mlp, layout)] = found
        # A norm between the product and `down` would make a gain of 0 differ from zeroed weights.
        if len(_weighted_parts(mlp)) > len({*layout}):
            self._refuse(f"gated MLPs with extra parts (found: {', '.join(_weighted_parts(mlp))})")
        gate, up, down = (getattr(mlp, name) for name in layout)
        half = down.in_features if gate is up else None
        return {
            "mlp.gate": (Tap(gate, "output", slice(half)),),
            "mlp.up": (Tap(up, "output", slice(half, None)),),
            "mlp.hidden": (Tap(down, "input"),),
        }

    def _refuse(self, found: str) -> NoReturn:
        raise FairLensError(f"{self._name} ({self._config.model_type}) has {found}. {SUPPORTED}")


def _attentions(module: nn.Module) -> Iterator[dict[Place, tuple[Tap, ...]]]:
    for name, part in module.named_modules():
        children = dict(part.named_children())
        layout = next((each for each in ATTENTIONS if children.keys() >= {*each.inputs}), None)
        if layout and not any(word in name.lower() for word in CROSS_ATTENTION):
            mixers = (children[key] for key in layout.outputs if key in children)
            yield {
                "attention.input": tuple(Tap(children[key], "input") for key in layout.inputs),
                "attention.weights": (Tap(part, "second output"),),
                "attention.heads": tuple(Tap(mixer, "input") for mixer in mixers),
            }


def _weighted_parts(module: nn.Module) -> list[str]:
    return [name for name, part in module.named_children() if any(True for _ in part.parameters())]
