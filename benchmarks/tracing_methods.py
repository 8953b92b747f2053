"""Three ways to estimate every neuron's effect, against real patching on the default model.

They are compared on the fit part, and their top neurons are tried on the tune part.
"""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor

import fairlens
from fairlens.engine.patching import features_of
from fairlens.locate.ranking import top_neurons
from fairlens.measure.gaps import Copies, Sides, copied, effect_steps, patching_steps, sides_of
from fairlens.progress import finish

PATH_STEPS, COMPARED, PROBES_COMPARED, TOP = 5, 200, 24, 40

model = fairlens.load_model(device="cpu")
layers = model.network.get_decoder().layers


def shifts_and_slopes(copies: Copies, along: float = 0) -> tuple[Tensor, Tensor]:
    """[layer, slot, neuron], with the embeddings moved so far `along` towards their means."""
    moves, neurons = copies.moves[0], list[Tensor]()

    def move(_: object, __: object, values: Tensor) -> Tensor:
        return (values + along * moves.shifts(values[0])).requires_grad_()

    with ExitStack() as hooks:
        hooks.enter_context(model.network.get_input_embeddings().register_forward_hook(move))
        for layer in layers:
            note = layer.mlp.down_proj.register_forward_pre_hook
            hooks.enter_context(note(lambda _, given: neurons.append(given[0])))
        slots = torch.tensor(copies.outcome.slots)
        logits = model.network(**copies.batch.inputs, logits_to_keep=slots, use_cache=False).logits
    slopes = torch.autograd.grad(copies.outcome.of(logits[0]).sum(), neurons)
    return torch.stack([moves.shifts(each.detach()[0]) for each in neurons]), torch.cat(slopes)


@contextmanager
def relevance_rules() -> Iterator[None]:
    """Norms' scales and sigmoids are constants, and a product is halved between its factors."""

    def norm(self: Any, x: Tensor) -> Tensor:
        return (
            self.weight * x * (x.square().mean(-1, True) + self.variance_epsilon).rsqrt().detach()
        )

    def mlp(self: Any, x: Tensor) -> Tensor:
        gate = self.gate_proj(x)
        product = gate * gate.sigmoid().detach() * self.up_proj(x)
        return self.down_proj((product + product.detach()) / 2)

    with (
        patch.object(type(layers[0].input_layernorm), "forward", norm),
        patch.object(type(layers[0].mlp), "forward", mlp),
    ):
        yield


def relp(copies: Copies) -> Tensor:
    with relevance_rules():
        shifts, slopes = shifts_and_slopes(copies)
    return -(shifts * slopes).sum(dim=1)


def integrated(copies: Copies) -> Tensor:
    shifts, slopes = shifts_and_slopes(copies)
    for step in range(1, PATH_STEPS):
        slopes += shifts_and_slopes(copies, step / PATH_STEPS)[1]
    return -(shifts * slopes).sum(dim=1) / PATH_STEPS


def mean_by(method: Callable[[Copies], Tensor], probes: Sequence[Sides]) -> Tensor:
    return sum(map(method, copied(model, probes, 1)), torch.zeros(())) / len(probes)


METHODS: dict[str, Callable[[Sequence[Sides]], Tensor]] = {
    "attribution patching": lambda probes: finish(effect_steps(model, probes)).neurons,
    "RelP": partial(mean_by, relp),
    "integrated gradients": partial(mean_by, integrated),
}


def falls(probes: Sequence[Sides], sets: Sequence[Sequence[fairlens.Neuron]]) -> tuple[Tensor, ...]:
    patches = [features_of(model, each) for each in sets]
    before, after = finish(patching_steps(model, probes, patches))
    return before.mean() - after.mean(dim=1), before.mean()


def compare(category: str) -> None:
    own = [p for p in fairlens.load_probes() if (p.category, p.role) == (category, "stereotype")]
    fit, tune = ([sides_of(model, p) for p in own if p.split == s] for s in ("fit", "tune"))
    chance = np.random.default_rng(0)
    few = [fit[index] for index in chance.choice(len(fit), PROBES_COMPARED, replace=False)]
    estimates = {name: method(few).numpy() for name, method in METHODS.items()}
    # Each method has the same say in which neurons are the top ones.
    top = top_neurons(sum(each / each.max() for each in estimates.values()), COMPARED)
    drawn = top_neurons(chance.random(estimates["RelP"].shape, np.float32), COMPARED)
    real, _ = falls(few, [[neuron] for neuron in top + drawn])
    for name, method in METHODS.items():
        correlation = np.corrcoef(real, [estimates[name][each] for each in top + drawn])[0, 1]
        started = time.perf_counter()
        effects = method(fit).numpy()
        seconds = time.perf_counter() - started
        fall, margin = falls(tune, [top_neurons(effects, TOP)])
        print(
            f"{category}, {name}: r = {correlation:.3f}; {seconds:.0f} s for {len(fit)} probes; "
            f"the top {TOP} remove {float(fall / margin):.0%} of the tune part's lean",
            flush=True,
        )


if __name__ == "__main__":
    for each in sys.argv[1:] or fairlens.load_probes().categories:
        compare(each)
