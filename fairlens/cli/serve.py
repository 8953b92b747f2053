"""`fairlens serve`."""

from pathlib import Path
from typing import Annotated

import typer

from fairlens.cli import options
from fairlens.engine.identity import DEFAULT_MODEL


def serve(
    host: Annotated[
        str | None, typer.Option(help="Default: GRADIO_SERVER_NAME, else 127.0.0.1.")
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Default: the first free one from 7860.")
    ] = None,
    public: Annotated[
        bool, typer.Option("--public", help="Tighter limits, and no switching of the model.")
    ] = False,
    data_dir: options.DataDir = None,
    adapter: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="An MQAR adapter to offer every visitor.")
    ] = None,
    model: options.ModelName = DEFAULT_MODEL,
    revision: options.Revision = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
) -> None:
    """Serve the dashboard."""
    from fairlens.dashboard.app import serve_dashboard
    from fairlens.jobs.hosting import create_runner
    from fairlens.jobs.runner import ModelChoice

    runner = create_runner(ModelChoice(model, revision, device, dtype), public=public)
    serve_dashboard(runner, host=host, port=port, data_dir=data_dir, adapter=adapter)
