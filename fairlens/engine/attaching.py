"""Applying an edit to a transformers model that the user loaded, for `MqarAdapter.attach`."""

import logging
from contextlib import ExitStack
from weakref import WeakSet

from torch import nn
from transformers import PreTrainedModel

from fairlens.edits.edit import Edit
from fairlens.engine.anatomy import Anatomy
from fairlens.engine.hooks import editing
from fairlens.errors import FairLensError

_logger = logging.getLogger(__name__)
_adapted: WeakSet[nn.Module] = WeakSet()


def attach(edit: Edit, network: PreTrainedModel) -> ExitStack:
    """Hook the edit into `network` until the result is closed."""
    if not isinstance(network, PreTrainedModel):
        raise FairLensError(
            "attach takes a transformers model. With FairLens's own, pass the adapter as edit=..."
        )
    if network in _adapted:
        raise FairLensError("This model has an adapter already. Close what attach returned first.")
    made_for, revision = edit.origin.model or "", edit.origin.revision or ""
    name = network.name_or_path or made_for
    hooks = editing(Anatomy(network, name), [edit])
    # The hub's copy of a model is in a folder that is named for its revision.
    if name.casefold() != made_for.casefold() and revision not in name:
        _logger.warning("The adapter was trained for %s, and this is %s.", made_for, name)
    _adapted.add(network)
    hooks.callback(_adapted.discard, network)
    return hooks
