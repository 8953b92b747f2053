"""Which model is loaded, and whether something made earlier belongs to it."""

import logging
from dataclasses import dataclass
from pathlib import Path

from fairlens.errors import FairLensError

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M"

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ModelInfo:
    """Everything about a loaded model that a result depends on.

    `name` is a hub id or an absolute path. `revision` is the hub's commit or, for a folder, a
    digest of its files. `neurons` counts the neurons of one layer, and is 0 without a GLU.
    """

    name: str
    revision: str
    dtype: str
    device: str
    layers: int
    neurons: int


def require_same_model(name: str, revision: str | None, loaded: ModelInfo, *, kind: str) -> None:
    """Refuse a `kind` of thing made for another model: its neuron numbers mean nothing here."""
    # An equal revision is the same content, as in a folder that was copied or renamed.
    if revision == loaded.revision:
        return
    if name.casefold() != loaded.name.casefold() and str(Path(name).resolve()) != loaded.name:
        raise FairLensError(
            f"The {kind} was made for {name}, but the model is {loaded.name}. Load {name}, or "
            f"make the {kind} again for this model."
        )
    if revision:
        _logger.warning(
            "The %s was made for revision %.12s of %s, and revision %.12s is loaded.",
            *(kind, revision, name, loaded.revision),
        )
