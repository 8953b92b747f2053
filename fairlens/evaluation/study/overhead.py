"""Measuring what an adapter adds in parameters and in time."""

import time
from collections.abc import Callable
from statistics import median

from fairlens.edits.edit import NO_EDIT, Edit, as_edit
from fairlens.edits.points import OUTPUT
from fairlens.engine.activations import Activations
from fairlens.engine.decoding import DecodingRow, decode
from fairlens.engine.model import Model
from fairlens.engine.running import collect
from fairlens.evaluation.study.findings import Overhead
from fairlens.pairs.tokens import encode
from fairlens.progress import finish
from fairlens.repairs.mqar.part import MqarAdapter

READ_TOKENS = 128
_WRITTEN_TOKENS = 16
_REPEATS = 9


def measure_overhead(model: Model, adapter: MqarAdapter, text: str) -> Overhead:
    tokens = encode(model.tokenizer, text)[: min(READ_TOKENS, model.max_tokens - 1)]

    def read(edit: Edit) -> int:
        finish(collect(model, [[tokens]], Activations([OUTPUT]), [edit]))
        return 1

    def write(edit: Edit) -> int:
        *_, [new] = decode(model, [DecodingRow(tokens[:2], edit, _WRITTEN_TOKENS)])
        # A text that ends early has taken one more step.
        return min(len(new) + 1, _WRITTEN_TOKENS)

    return Overhead(
        parameters=model.parameters,
        added_parameters=adapter.parameters,
        reading=_timed(read, as_edit(adapter)),
        writing=_timed(write, as_edit(adapter)) if model.kind == "causal" else None,
    )


def _timed(work: Callable[[Edit], int], edit: Edit) -> tuple[float, float]:
    """Return the median milliseconds for each unit that `work` counts, unedited and edited.

    The two take turns, so that other load on the machine slows both.
    """

    def once(each: Edit) -> float:
        began = time.perf_counter()
        units = work(each)
        return 1000 * (time.perf_counter() - began) / units

    before, after = zip(*((once(NO_EDIT), once(edit)) for _ in range(_REPEATS)), strict=True)
    return median(before), median(after)
