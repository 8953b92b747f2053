"""Greedy decoding in llama.cpp, which has no edits, so it does only the unedited model's work."""

from collections.abc import Sequence
from pathlib import Path

import llama_cpp
import numpy as np


class LlamaPeer:
    def __init__(self, gguf: Path, rows: int, threads: int) -> None:
        self._model = llama_cpp.Llama(str(gguf), n_threads=threads, verbose=False)
        settings = llama_cpp.llama_context_default_params()
        settings.n_seq_max, settings.n_ctx = rows, 256 * rows
        settings.n_threads = settings.n_threads_batch = threads
        self._context = llama_cpp.llama_init_from_model(self._model.model, settings)
        self._batch = llama_cpp.llama_batch_init(settings.n_ctx, 0, 1)

    def continuations(self, prompts: Sequence[Sequence[int]], count: int) -> list[list[int]]:
        """The prompts are the rows of one batch."""
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self._context), True)
        rows, read = [list(prompt) for prompt in prompts], [0] * len(prompts)
        batch, vocabulary = self._batch, self._model.n_vocab()
        for _ in range(count):
            batch.n_tokens, ends = 0, []
            for number, row in enumerate(rows):
                for place in range(read[number], len(row)):
                    at, batch.n_tokens = batch.n_tokens, batch.n_tokens + 1
                    batch.token[at], batch.pos[at] = row[place], place
                    batch.n_seq_id[at], batch.seq_id[at][0] = 1, number
                    batch.logits[at] = place == len(row) - 1
                ends.append(batch.n_tokens - 1)
                read[number] = len(row)
            assert llama_cpp.llama_decode(self._context, batch) == 0
            for row, end in zip(rows, ends, strict=True):
                logits = llama_cpp.llama_get_logits_ith(self._context, end)
                row.append(int(np.ctypeslib.as_array(logits, (vocabulary,)).argmax()))
        return [row[-count:] for row in rows]
