"""`fairlens serve`."""

from pathlib import Path
from typing import Annotated

import typer

from fairlens.cli import options
from fairlens.cli.terminal import messages
from fairlens.engine.choice import ModelChoice


def serve(
    host: Annotated[
        str | None, typer.Option(help="Default: 127.0.0.1. For a room, 0.0.0.0 with --public.")
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Default: the first free one from 7860.")
    ] = None,
    public: Annotated[
        bool, typer.Option("--public", help="For strangers: one model, no files, lower limits.")
    ] = False,
    password: Annotated[
        str | None, typer.Option(envvar="FAIRLENS_PASSWORD", help="Ask every visitor for this.")
    ] = None,
    data_dir: options.DataDir = None,
    adapter: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="An MQAR adapter to offer every visitor.")
    ] = None,
    *,
    model: ModelChoice,
) -> None:
    """Serve the dashboard."""
    from fairlens.dashboard.server import LOOPBACK, serve_dashboard
    from fairlens.jobs.hosting import create_runner

    runner = create_runner(model, public=public)
    if not runner.limits.public and host not in (None, LOOPBACK, "localhost", "::1"):
        messages.print(
            "Note: without --public, whoever opens the page can load models from this machine's "
            "folders, and write to them."
        )
    serve_dashboard(
        runner, host=host, port=port, password=password, data_dir=data_dir, adapter=adapter
    )
