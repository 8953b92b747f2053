"""Gradio's page, without what would make it slow for a crowd or lose updates on a slow link."""

import os
from copy import copy
from typing import Any

import gradio as gr
from gradio.block_function import BlockFunction
from gradio.state_holder import SessionState

_HOUR = 3600
# A page that only lost its connection looks closed too, so the most recently used are kept.
_CLOSED_PAGES_KEPT = 60


class CrowdBlocks(gr.Blocks):
    def __init__(self) -> None:
        # Gradio would summarise all past events after each one, for a page that is switched off.
        os.environ.setdefault("GRADIO_ANALYTICS_CACHE_FREQUENCY", str(2**62))
        super().__init__(
            title="FairLens", analytics_enabled=False, fill_width=True, delete_cache=(_HOUR, _HOUR)
        )
        # Gradio would look for events every millisecond, which interrupts the model's threads.
        self._queue.sleep_when_free = 0.025
        self._queue.progress_update_sleep_when_free = 1

    async def postprocess_data(
        self, block_fn: BlockFunction, predictions: Any, state: SessionState | None
    ) -> list[Any]:
        """Gradio rebuilds every output, so it is shown only those that need it."""
        if not isinstance(predictions, list):
            return await super().postprocess_data(block_fn, predictions, state)
        pairs = enumerate(zip(block_fn.outputs, predictions, strict=True))
        changed = [index for index, pair in pairs if not _can_go_as_it_is(*pair)]
        narrowed = copy(block_fn)
        narrowed.outputs = [block_fn.outputs[index] for index in changed]
        updates: Any = [predictions[index] for index in changed]
        done = await super().postprocess_data(
            narrowed, updates[0] if len(updates) == 1 else updates, state
        )
        processed = dict(zip(changed, done, strict=True))
        return [processed.get(index, update) for index, update in enumerate(predictions)]

    def handle_streaming_diffs(
        self,
        block_fn: BlockFunction,
        data: list[Any],
        session_hash: str | None,
        run: str | None,
        final: bool,
        simple_format: bool = False,
    ) -> list[Any]:
        """Whole updates, where Gradio would send what differs from the stream's last one.

        The browser patches that last one in place, even if it has yet to be drawn, and so loses it.
        """
        follows = run in self.pending_diff_streams.get(session_hash or "", ())
        super().handle_streaming_diffs(block_fn, data, session_hash, run, final, simple_format=True)
        if final:
            # Gradio repeats the last update here, and by now that could undo a newer one.
            return [gr.skip() for _ in data]
        return [[("replace", [], update)] for update in data] if follows else data

    def forget_closed_pages(self) -> None:
        """Gradio would keep what each one held until ten thousand more had opened."""
        holder = self.state_holder
        with holder.lock:
            closed = [key for key, page in list(holder.session_data.items()) if page.is_closed]
            for key in closed[:-_CLOSED_PAGES_KEPT]:
                del holder.session_data[key]
                holder.time_last_used.pop(key, None)


def _can_go_as_it_is(output: object, update: Any) -> bool:
    plain = {"__type__", "value"} if isinstance(output, gr.HTML) else {"__type__"}
    return isinstance(update, dict) and update.keys() <= plain
