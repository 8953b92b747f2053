from unittest.mock import patch

from fairlens.operations.methods import METHODS


def only_methods(*names):
    """For a `with` block, leave every other way to repair out of the table."""
    return patch.dict(METHODS, {name: METHODS[name] for name in names}, clear=True)
