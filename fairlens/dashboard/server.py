"""Serving the dashboard."""

import os
import secrets
import socket
from functools import partial
from pathlib import Path

import psutil

from fairlens.dashboard.app import build_dashboard
from fairlens.dashboard.theme import theme
from fairlens.errors import FairLensError
from fairlens.jobs.runner import Runner
from fairlens.storage.bundled import ASSETS, read_asset
from fairlens.storage.datasets import require_data_folder

LOOPBACK = "127.0.0.1"

# Each job holds a thread while it waits, and clicks and token checks need others.
_SPARE_THREADS = 40
_PAGES_KEPT = 500


def serve_dashboard(
    runner: Runner,
    *,
    host: str | None,
    port: int | None,
    password: str | None,
    data_dir: Path | None,
    adapter: Path | None,
) -> None:
    require_data_folder(data_dir)
    blocks = build_dashboard(runner, data_dir, adapter)
    runner.start()
    # A Space says where to listen through this variable.
    host = host or (runner.limits.public and os.environ.get("GRADIO_SERVER_NAME")) or LOOPBACK
    try:
        blocks.launch(
            prevent_thread_lock=True,
            quiet=True,
            server_name=host,
            server_port=port,
            share=False,
            auth=partial(_is_password, password) if password else None,
            auth_message="Give any name, and the password that you were told.",
            theme=theme(),
            css=read_asset("dashboard/style.css"),
            js=read_asset("dashboard/focus.js"),
            favicon_path=ASSETS / "shared" / "logo.svg",
            footer_links=[],
            run_history=False,
            enable_monitoring=False,
            ssr_mode=False,
            max_threads=runner.limits.jobs + _SPARE_THREADS,
            state_session_capacity=_PAGES_KEPT,
            max_file_size=runner.limits.score_bytes,
        )
    except OSError as error:
        raise FairLensError(
            f"Cannot listen on {host}, port {port or '7860 or those after it'}. Choose another "
            "--port, or check --host."
        ) from error
    for address in _addresses(host):
        print(f"Running on http://{address}:{blocks.server_port}", flush=True)
    blocks.block_thread()


def _addresses(host: str) -> list[str]:
    """Those to tell visitors. Nobody can open 0.0.0.0, which stands for all of this machine's."""
    if host != "0.0.0.0":
        return [host]
    interfaces = psutil.net_if_addrs().values()
    return [each.address for its in interfaces for each in its if each.family == socket.AF_INET]


def _is_password(password: str, name: str, given: str) -> bool:
    return secrets.compare_digest(given.encode(), password.encode())
