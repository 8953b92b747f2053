"""Serving the dashboard: where it listens, and how Gradio is launched."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import gradio as gr
import psutil
from gradio.exceptions import ServerFailedToStartError
from gradio.http_server import Server
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware

from fairlens.dashboard.app import STATIC, address_of, build_dashboard
from fairlens.dashboard.sign_in import SignIn
from fairlens.dashboard.theme import theme
from fairlens.errors import FairLensError
from fairlens.jobs.limits import Limits
from fairlens.jobs.runner import Runner
from fairlens.storage.bundled import ASSETS
from fairlens.storage.datasets import require_data_folder

LOOPBACK = "127.0.0.1"

_gradio_start: Callable[[Server], None] = Server.run_in_thread


def serve_dashboard(
    runner: Runner,
    *,
    host: str | None,
    port: int | None,
    password: str | None,
    data_dir: Path | None,
    adapter: Path | None,
) -> None:
    """Load the model and serve the dashboard, until the process is interrupted."""
    require_data_folder(data_dir)
    blocks = build_dashboard(runner, data_dir, adapter)
    # A Space says where to listen through this variable.
    host = host or (runner.limits.public and os.environ.get("GRADIO_SERVER_NAME")) or LOOPBACK
    # ZeroGPU takes the weights as the server starts. Elsewhere, loading would only hold that up.
    if runner.metered:
        runner.start()
    listen(blocks, runner.limits, host, port, password)
    if not runner.metered:
        runner.start()
    for address in _addresses(host):
        print(f"Running on http://{address}:{blocks.server_port}", flush=True)
    blocks.block_thread()


def listen(
    blocks: gr.Blocks, limits: Limits, host: str, port: int | None, password: str | None
) -> None:
    """Serve the app in the background, behind `SignIn`, until `blocks` is closed."""
    middleware = [
        Middleware(SignIn, password=password, limits=limits),
        Middleware(GZipMiddleware, compresslevel=3),
    ]
    styles = map(address_of, sorted(STATIC.glob("*.css")))
    try:
        with patch.object(Server, "run_in_thread", _start_without_timeout):
            blocks.launch(
                prevent_thread_lock=True,
                quiet=True,
                server_name=host,
                server_port=port,
                share=False,
                app_kwargs={"middleware": middleware},
                theme=theme(),
                head="".join(f'<link rel="stylesheet" href="{each}">' for each in styles),
                favicon_path=ASSETS / "shared" / "logo.svg",
                footer_links=[],
                run_history=False,
                enable_monitoring=False,
                ssr_mode=False,
                # Files come with the page's messages, so Gradio has none to store.
                max_file_size=1,
                # Gradio would fetch its own page, and give up if a busy machine took a few seconds.
                _frontend=False,
            )
    except OSError as error:
        raise FairLensError(
            f"Cannot listen on {host}, port {port or '7860 or those after it'}. Choose another "
            "--port, or check --host."
        ) from error


def _start_without_timeout(server: Server) -> None:
    """Start the server, however long that takes. Gradio's own start gives up after five seconds.

    It would then take the port to be in use, although the machine is only busy.
    """
    with suppress(ServerFailedToStartError):
        _gradio_start(server)
    while not server.started:
        server.thread.join(0.01)
        if not server.thread.is_alive():
            raise ServerFailedToStartError


def _addresses(host: str) -> list[str]:
    """List the addresses to tell visitors. Nobody can open 0.0.0.0, which stands for them all."""
    if host != "0.0.0.0":
        return [host]
    interfaces = psutil.net_if_addrs().values()
    return [each.address for its in interfaces for each in its if each.family == socket.AF_INET]
