"""Getting a process ready to fork the workers that use a GPU, as ZeroGPU does."""

import pkgutil
from dataclasses import replace
from importlib import import_module
from unittest.mock import patch

from fairlens.engine.choice import ModelChoice
from fairlens.engine.model import Model

# Requests import these as they run, which in a worker would be at the visitor's expense.
_PRELOADED_PACKAGES = (
    "engine",
    "measure",
    "locate",
    "behaviour",
    "discover",
    "repairs",
    "evaluation",
)


def load_for_workers(choice: ModelChoice) -> Model:
    """Load the model on the CPU without starting the CUDA driver, which no fork could then use."""
    # Loading runs a few passes, in which transformers asks the driver about CUDA graphs.
    with patch("torch.cuda.is_current_stream_capturing", return_value=False):
        model = replace(choice, device="cpu").load()
    for package in (import_module(f"fairlens.{name}") for name in _PRELOADED_PACKAGES):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            import_module(module.name)
    return model
