"""`fairlens serve`."""

from pathlib import Path
from typing import Annotated

import typer

from fairlens.cli import options
from fairlens.cli.terminal import messages
from fairlens.engine.choice import ModelChoice
from fairlens.errors import FairLensError


def serve(
    host: Annotated[
        str | None, typer.Option(help="Default: 127.0.0.1. Any other address implies --public.")
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Default: the first free one from 7860.")
    ] = None,
    public: Annotated[
        bool, typer.Option("--public", help="For strangers: one model, no files, lower limits.")
    ] = False,
    full_access: Annotated[
        bool,
        typer.Option(
            "--full-access",
            help="Let visitors from other machines use this one's models and folders. It needs a "
            "--password.",
        ),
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
    """Serve the dashboard. The chat options set how a new browser tab starts."""
    if full_access and public:
        raise FairLensError("--public and --full-access are opposites. Give one.")
    if full_access and not password:
        raise FairLensError(
            "--full-access lets visitors read and write this machine's folders, so it needs a "
            "password. Set FAIRLENS_PASSWORD, or add --password."
        )
    from fairlens.dashboard.origins import is_loopback
    from fairlens.dashboard.server import serve_dashboard
    from fairlens.jobs.hosting import create_runner

    if host and not (is_loopback(host) or public or full_access):
        public = True
        messages.print(
            "Note: other machines can reach this address, so the dashboard is in public mode. To "
            "let them switch models and use folders, add --full-access and a --password."
        )
    runner = create_runner(model, public=public)
    serve_dashboard(
        runner, host=host, port=port, password=password, data_dir=data_dir, adapter=adapter
    )
