"""Gradio's page, with what a crowd would make costly in it taken out."""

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

    async def postprocess_data(
        self, block_fn: BlockFunction, predictions: Any, state: SessionState | None
    ) -> list[Any]:
        """Gradio rebuilds every output, even an unchanged one, so it is shown only the others."""
        if not isinstance(predictions, list):
            return await super().postprocess_data(block_fn, predictions, state)
        changed = [index for index, update in enumerate(predictions) if update != gr.skip()]
        narrowed = copy(block_fn)
        narrowed.outputs = [block_fn.outputs[index] for index in changed]
        updates: Any = [predictions[index] for index in changed]
        done = await super().postprocess_data(
            narrowed, updates[0] if len(updates) == 1 else updates, state
        )
        processed = dict(zip(changed, done, strict=True))
        return [processed.get(index, update) for index, update in enumerate(predictions)]

    def forget_closed_pages(self) -> None:
        """Gradio would keep what each one held until ten thousand more had opened."""
        holder = self.state_holder
        with holder.lock:
            closed = [key for key, page in list(holder.session_data.items()) if page.is_closed]
            for key in closed[:-_CLOSED_PAGES_KEPT]:
                del holder.session_data[key]
                holder.time_last_used.pop(key, None)
