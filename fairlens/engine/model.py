"""A loaded model, and the one way to run it."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from fairlens.edits.edit import NO_EDIT, Edit
from fairlens.edits.identity import ModelInfo
from fairlens.engine.anatomy import Glu, find_glus, find_layers, kind_of
from fairlens.engine.attention import Site, find_sites, require_fit, rewrite_by_row, rewriting
from fairlens.engine.devices import main_device
from fairlens.engine.distributed import Processes
from fairlens.engine.packing import Packer, packs_correctly
from fairlens.engine.shared_layers import skips_correctly
from fairlens.errors import FairLensError
from fairlens.pairs.tokens import Tokenizer


class Model:
    """A language model from `load_model`. Its weights never change, and threads may share it.

    `info` and `tokenizer` are public; the rest serves the engine.
    """

    def __init__(
        self, network: PreTrainedModel, tokenizer: Tokenizer, name: str, revision: str
    ) -> None:
        self.network = network.eval().requires_grad_(False)
        self.tokenizer = tokenizer
        self.kind = kind_of(network.config)
        self._name = name
        try:
            layers, neurons = len(self.glus), self.glus[0].width
        except FairLensError:
            layers, neurons = len(self.sites), 0
        self.info = ModelInfo(
            name=name,
            revision=revision,
            dtype=str(network.dtype).removeprefix("torch."),
            device=self.device.type,
            layers=layers,
            neurons=neurons,
        )
        config = network.config.get_text_config()
        self.max_tokens: int = getattr(config, "max_position_embeddings", None) or 2**20
        self.packer = Packer(network, trees=self.kind == "causal" and packs_correctly(network))
        self.layers = find_layers(network)
        self.can_skip = skips_correctly(network, self.layers)
        self.processes = Processes()
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return f"Model({self.info.name!r}, {self.info.dtype} on {self.info.device})"

    @cached_property
    def glus(self) -> tuple[Glu, ...]:
        """All work on neurons begins here, so a model that has none is refused here."""
        return find_glus(self.network, self._name)

    @cached_property
    def sites(self) -> tuple[Site, ...]:
        return find_sites(self.network)

    @property
    def device(self) -> torch.device:
        """Where inputs go. A hook must not count on it, since layers may be on other devices."""
        return main_device(self.network)

    def require_causal(self, work: str) -> None:
        if self.kind != "causal":
            raise FairLensError(
                f"{self._name} is {'a' if self.kind == 'masked' else 'an'} {self.kind} model, and "
                f"FairLens needs a causal one to {work}. Use a model such as SmolLM2."
            )

    def move_to(self, device: str) -> None:
        self.network.to(device)
        self.info = replace(self.info, device=device)

    @contextmanager
    def forward_pass(
        self, edits: Sequence[Edit] = (NO_EDIT,), *, differentiable: bool = False
    ) -> Iterator[ExitStack]:
        """Hold the model for one pass, with an edit for each batch row or one for all rows.

        Hooks entered into the stack go when the pass ends, however it ends. Never yield inside.
        """
        with self._lock, torch.inference_mode(not differentiable), ExitStack() as hooks:
            for glu, gains in self._gains_by_layer(edits).items():
                hooks.enter_context(glu.down.register_forward_pre_hook(partial(_scale, gains)))
            if any(adapters := [edit.adapter for edit in edits]):
                for adapter in filter(None, set(adapters)):
                    require_fit(adapter, self.network, self.sites)
                hooks.enter_context(rewriting(self.sites, rewrite_by_row(adapters)))
            yield hooks

    def _gains_by_layer(self, edits: Sequence[Edit]) -> dict[Glu, Tensor]:
        """For each edited layer, gains of shape [row, 1, neuron]."""
        by_layer: dict[int, list[tuple[int, int, float]]] = {}
        for row, edit in enumerate(edits):
            for (layer, neuron), gain in edit.gains.items():
                by_layer.setdefault(layer, []).append((row, neuron, gain))
        gains = {}
        for layer, entries in by_layer.items():
            rows, neurons, values = zip(*entries, strict=True)
            gains[self.glus[layer]] = tensor = torch.ones(len(edits), 1, self.info.neurons)
            tensor[rows, 0, neurons] = torch.tensor(values)
        return gains


def _scale(gains: Tensor, module: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    # The product is in float32, so that a gain is not rounded to bfloat16 first.
    return (inputs[0] * gains.to(inputs[0].device)).to(inputs[0].dtype)
