"""Choosing the runner and the limits for the place where FairLens is served."""

import os

from fairlens.engine.choice import ModelChoice
from fairlens.jobs.limits import LOCAL, PUBLIC
from fairlens.jobs.local import LocalRunner
from fairlens.jobs.runner import Runner


def create_runner(choice: ModelChoice, *, public: bool) -> Runner:
    """The runner for this host. A Hugging Face Space always gets the public limits."""
    if os.environ.get("SPACES_ZERO_GPU", "").lower() in ("1", "t", "true"):
        from fairlens.jobs.zerogpu import ZeroGpuRunner

        return ZeroGpuRunner(choice, PUBLIC)
    return LocalRunner(choice, PUBLIC if public or os.environ.get("SPACE_ID") else LOCAL)
