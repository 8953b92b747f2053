"""How likely a model finds each token of a continuation."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import torch
from torch import Tensor

from fairlens.edits.edit import Edit
from fairlens.engine.model import Model
from fairlens.engine.packing import Batch
from fairlens.engine.shared_layers import first_difference, recording, skipping
from fairlens.pairs.tokens import Tokens
from fairlens.progress import finish

# Tokens, and the position from which they are scored, which must be 1 or later.
Continuation = tuple[Tokens, int]

# The logits of a long text would take gigabytes, so they are made this many numbers at a time.
_CPU_LOGITS = 2**25
_ACCELERATOR_LOGITS = 2**29


@dataclass(frozen=True)
class Likelihood:
    """For each token of a continuation: its log-probability, and the model's first choice."""

    log_probabilities: tuple[float, ...]
    favourites: Tokens


def likelihoods(model: Model, sequences: Sequence[Continuation], edit: Edit) -> list[Likelihood]:
    [results] = finish(likelihood_steps(model, sequences, [edit]))
    return results


def likelihood_steps(
    model: Model, sequences: Sequence[Continuation], edits: Sequence[Edit]
) -> Generator[float, None, list[list[Likelihood]]]:
    """The likelihoods by edit and sequence.

    After each pass it lets go of the model, and yields the share that is done.
    """
    model.require_causal("predict the next token")
    by_input: dict[Tokens, list[int]] = {}
    for index, (tokens, _) in enumerate(sequences):
        by_input.setdefault(tokens[:-1], []).append(index)
    results: list[dict[int, Likelihood]] = [{} for _ in edits]
    for inputs, batch in model.packer.sequence_batches(by_input):
        # Sequences that branch at one place need its logits only once.
        row_of_slot: dict[int, int] = {}
        rows: list[int] = []
        targets: list[int] = []
        spans = {}
        for given, path in zip(inputs, batch.slots[0], strict=True):
            for index in by_input[given]:
                tokens, start = sequences[index]
                spans[index] = slice(len(rows), len(rows) + len(tokens) - start)
                rows += (row_of_slot.setdefault(s, len(row_of_slot)) for s in path[start - 1 :])
                targets += tokens[start:]
        passes = _passes(model, batch, list(row_of_slot), edits)
        for found, logits in zip(results, passes, strict=True):
            chosen, favourites = _read(logits, torch.tensor(rows), torch.tensor(targets))
            for index, span in spans.items():
                found[index] = Likelihood(tuple(chosen[span]), tuple(favourites[span]))
            yield sum(map(len, results)) / (len(sequences) * len(edits))
    return [[found[index] for index in range(len(sequences))] for found in results]


def next_token_probabilities(model: Model, sequences: Sequence[Tokens], edit: Edit) -> Tensor:
    """[sequence, vocabulary], on the CPU."""
    rows: dict[Tokens, Tensor] = {}
    for inputs, batch in model.packer.sequence_batches(sequences):
        [logits] = _passes(model, batch, [path[-1] for path in batch.slots[0]], [edit])
        rows.update(zip(inputs, torch.cat([*logits]).float().softmax(dim=-1).cpu(), strict=True))
    return torch.stack([rows[tokens] for tokens in sequences])


def logits_from(model: Model, states: Tensor) -> Tensor:
    """The logits that the model makes of these inputs to its head."""
    head = model.network.get_output_embeddings()
    with model.forward_pass() as hooks:
        hooks.enter_context(head.register_forward_pre_hook(lambda *_: states[None]))
        any_token = torch.zeros(1, 1, dtype=torch.long, device=model.device)
        logits: Tensor = model.network(any_token, use_cache=False).logits[0]
    return logits


def _passes(
    model: Model, batch: Batch, slots: list[int], edits: Sequence[Edit]
) -> Iterator[Iterator[Tensor]]:
    """For each edit, the logits at `slots`, in pieces. Each starts where an earlier one left it."""
    starts = [_best_start(model, edit, edits[:index]) for index, edit in enumerate(edits)]
    layer_inputs: list[dict[int, object]] = [{} for _ in edits]
    for index, (edit, (layer, source)) in enumerate(zip(edits, starts, strict=True)):
        with model.forward_pass([edit]) as hooks:
            if layer:
                hooks.enter_context(skipping(model.layers[:layer], layer_inputs[source][layer]))
            for wanted in {at for at, of in starts if at and of == index}:
                hooks.enter_context(recording(model.layers, layer_inputs[index], wanted))
            first, others = _run(model, hooks, batch, slots)
        yield _pieces(model, first, others)


def _best_start(model: Model, edit: Edit, earlier: Sequence[Edit]) -> tuple[int, int]:
    """The highest layer to start from, and the first earlier edit whose pass agrees below it."""
    layers = [first_difference(edit, other, model.info.layers) for other in earlier]
    return (max(layers), layers.index(max(layers))) if layers and model.can_skip else (0, 0)


def _run(
    model: Model, hooks: ExitStack, batch: Batch, slots: list[int]
) -> tuple[Tensor, list[Tensor]]:
    """The first piece of the logits, and the head's inputs for the other pieces."""
    head = model.network.get_output_embeddings()
    numbers = _CPU_LOGITS if model.info.device == "cpu" else _ACCELERATOR_LOGITS
    states: list[Tensor] = []

    def narrow(_: object, inputs: tuple[Tensor]) -> Tensor:
        states.extend(inputs[0].flatten(0, 1)[slots].split(numbers // head.out_features))
        return states.pop(0)[None]

    # Replacing the head's input, rather than calling the head here, keeps whatever the model
    # does to its logits afterwards, such as soft-capping or scaling.
    hooks.enter_context(head.register_forward_pre_hook(narrow))
    return model.network(**batch.inputs, use_cache=False).logits[0], states


def _pieces(model: Model, first: Tensor, others: list[Tensor]) -> Iterator[Tensor]:
    yield first
    for states in others:
        yield logits_from(model, states)


def _read(logits: Iterator[Tensor], rows: Tensor, targets: Tensor) -> tuple[list[float], list[int]]:
    """The log-probability of each target in its row of the logits, and that row's first choice."""
    chosen, favourites = torch.empty(len(rows)), torch.empty_like(rows)
    offset = 0
    for piece in (part for whole in logits for part in _cacheable(whole)):
        here = (offset <= rows) & (rows < offset + len(piece))
        local, wanted = (rows[here] - offset).to(piece.device), targets[here].to(piece.device)
        chosen[here] = piece.log_softmax(dim=-1, dtype=torch.float32)[local, wanted].cpu()
        favourites[here] = piece.argmax(dim=-1)[local].cpu()
        offset += len(piece)
    return chosen.tolist(), favourites.tolist()


def _cacheable(logits: Tensor) -> Sequence[Tensor]:
    """On a CPU, a softmax is five times as fast on rows that stay in the processor's cache."""
    return logits.split(32) if logits.is_cpu else [logits]
