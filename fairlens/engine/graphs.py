"""Decoding steps that are recorded once as a CUDA graph, and then replayed.

A step is hundreds of small kernels, and a GPU runs them faster than Python can start them. A
graph holds only addresses, so the batch keeps its shape and its inputs are overwritten in place.
"""

import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from transformers import StaticCache

from fairlens.edits.edit import NO_EDIT, Edit
from fairlens.engine.hooks import editing
from fairlens.engine.model import Model

_TRIAL = 11, 12, 21, 22, 23, 24


class ReplayedSteps:
    """The steps of a batch whose `cache` has all but the last token of each row's history."""

    def __init__(self, model: Model, edits: Sequence[Edit], cache: Any, room: int) -> None:
        self._model, self._edits, self._cache = model, edits, cache
        self._rows = torch.arange(len(edits), device=model.device)
        self._tokens, self._positions = self._rows.new_zeros(2, len(edits), 1)
        self._mask = self._rows.new_empty(len(edits), 1, 1, room, dtype=model.network.dtype)
        self._mask.fill_(torch.finfo(self._mask.dtype).min)
        self._graph: torch.cuda.CUDAGraph | None = None
        self._logits: Tensor | None = None

    def logits(self, history: Tensor, real: Tensor) -> Tensor:
        """Of each row's next token. `real` is 0 for padding."""
        with self._model.held(), torch.cuda.device(self._rows.device):
            self._place(history, real)
            if self._logits is None:
                # Whatever is made on first use must be there before the recording.
                self._logits = self._rehearse()
            else:
                self._graph = self._graph or self._record()
                self._graph.replay()
            return self._logits[self._rows]

    def keep(self, staying: list[int]) -> None:
        """The others repeat their last token, and nothing reads them."""
        self._rows = self._rows[staying]

    def _place(self, history: Tensor, real: Tensor) -> None:
        rows, dtype = self._rows, self._mask.dtype
        self._tokens[rows] = history[:, -1:]
        self._positions[rows] = real.sum(dim=1, keepdim=True) - 1
        self._mask[rows, 0, 0, : real.shape[1]] = (1 - real).to(dtype) * torch.finfo(dtype).min

    def _forward(self) -> Tensor:
        with editing(self._model.anatomy, self._edits):
            logits: Tensor = self._model.network(
                input_ids=self._tokens,
                position_ids=self._positions,
                attention_mask=self._mask,
                cache=self._cache,
                use_cache=True,
            ).logits
        return logits[:, -1]

    def _rehearse(self) -> Tensor:
        usual, aside = torch.cuda.current_stream(), _recording_stream(self._rows.device)
        aside.wait_stream(usual)
        with torch.cuda.stream(aside):
            logits = self._forward()
        usual.wait_stream(aside)
        return logits

    def _record(self) -> torch.cuda.CUDAGraph:
        # Graphs take turns under the model's lock, so all can work in the memory of the first.
        memory, graph = self._model.memory, torch.cuda.CUDAGraph()
        with torch.cuda.stream(_recording_stream(self._rows.device)):
            pool = memory.graph.pool() if memory.graph else None
            graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                self._logits = self._forward()
            finally:
                graph.capture_end()
        memory.graph = memory.graph or graph
        return graph


def can_replay(model: Model, edits: Sequence[Edit]) -> bool:
    changes = (change for edit in edits for made in edit.changes.values() for change in made)
    return model.replays and all(change.replays for change in changes)


def replays_correctly(model: Model) -> bool:
    """Whether a step never waits for the GPU, and its replay gives the same bits."""
    on_one_gpu = {weight.device for weight in model.network.parameters()} == {model.device}
    if not (model.packs and model.device.type == "cuda" and on_one_gpu):
        return False
    caches = [StaticCache(model.network.config, len(_TRIAL)) for _ in range(2)]
    # A sliding cache counts its tokens in Python, and experts are chosen there once edited.
    if any(caches[0].is_sliding) or model.anatomy.flattens:
        return False
    plain, replayed = (ReplayedSteps(model, [NO_EDIT], each, len(_TRIAL)) for each in caches)
    history = torch.tensor([_TRIAL], device=model.device)
    for length in range(1, len(_TRIAL) + 1):
        given = history[:, :length], torch.ones_like(history[:, :length])
        with model.held(), warnings.catch_warnings(record=True, action="always") as said:
            plain._place(*given)
            # A recording that fails leaves CUDA unusable, so it must not be tried.
            torch.cuda.set_sync_debug_mode("warn" if length == 2 else "default")
            try:
                expected = plain._forward()
            finally:
                torch.cuda.set_sync_debug_mode("default")
        waits = any("called a synchronizing" in str(each.message) for each in said or ())
        if waits or not torch.equal(replayed.logits(*given), expected):
            return False
    return True


@cache
def _recording_stream(device: torch.device) -> torch.cuda.Stream:
    """The default stream cannot record, and cuBLAS keeps a workspace for each other one."""
    return torch.cuda.Stream(device)
