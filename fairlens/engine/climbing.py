"""Taking many sequences up a model together, one attention layer at a time.

What a layer reads can then be used to decide how that layer is changed, before any text reaches
the next. Memory is that of one layer's activations, and the work that of one pass.
"""

from collections.abc import Generator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor, nn

from fairlens.engine.attention import Rewrite, rewriting
from fairlens.engine.batches import PlainBatch, plain_batches
from fairlens.engine.model import Model
from fairlens.engine.shared_layers import skipping
from fairlens.pairs.tokens import Tokens


@dataclass
class _Climber:
    """`reached` has, for each stack, how many layers the batch has passed and their output."""

    batch: PlainBatch
    reached: dict[nn.Module, tuple[int, object]] = field(default_factory=dict)


class Climb:
    def __init__(self, model: Model, sequences: Sequence[Tokens]) -> None:
        self._model = model
        self._climbers = [_Climber(batch) for batch in plain_batches(model, sequences)]
        self._lengths = list(map(len, sequences))

    def inputs_at(self, site: int, rewrite: Rewrite) -> Generator[float, None, Tensor]:
        """What `site` is given, with `rewrite` at work below it. Sites must be asked for in order.

        The result is float32 on the CPU, with a row for each token of each sequence in turn.
        """
        found: dict[int, Tensor] = {}
        for climber in self._climbers:
            inputs = self._run(climber, site, rewrite).float().cpu()
            # A decoder's start token comes before the text.
            inputs = inputs[:, -climber.batch.width :]
            for index, row in zip(climber.batch.indices, inputs, strict=True):
                found[index] = row[: self._lengths[index]]
            yield len(found) / len(self._lengths)
        return torch.cat([found[index] for index in range(len(found))])

    def _run(self, climber: _Climber, site: int, rewrite: Rewrite) -> Tensor:
        seen: list[Tensor] = []

        def until_the_site(number: int, inputs: Tensor) -> Tensor:
            if number < site:
                return rewrite(number, inputs)
            seen.append(inputs)
            raise _ArrivedError

        with suppress(_ArrivedError), self._model.forward_pass() as hooks:
            hooks.enter_context(rewriting(self._model.sites, until_the_site))
            if self._model.can_skip:
                self._resume(climber, hooks)
            self._model.network(**climber.batch.inputs)
        return seen[0]

    def _resume(self, climber: _Climber, hooks: ExitStack) -> None:
        def note(stack: nn.Module, passed: int, _: object, __: object, output: object) -> None:
            climber.reached[stack] = passed, output

        for stack, layers in {site.stack: site.layers for site in self._model.sites}.items():
            passed, output = climber.reached.get(stack, (0, None))
            hooks.enter_context(skipping(layers[:passed], output))
            for count, layer in enumerate(layers[passed:], start=passed + 1):
                hooks.enter_context(layer.register_forward_hook(partial(note, stack, count)))


class _ArrivedError(Exception):
    """Ends a pass at the site of interest."""
