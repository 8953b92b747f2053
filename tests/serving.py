"""A real FairLens server on loopback, and a real Chromium to visit it."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from playwright.sync_api import sync_playwright

APP = Path(__file__).parent.parent / "app.py"


@dataclass(frozen=True)
class Server:
    address: str
    pid: int
    log: Path

    def __iter__(self):
        """Unpack as the address and the process id."""
        return iter((self.address, self.pid))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def served(folder, *options, app=APP, **environment):
    """Run `python app.py` with its cache and log in `folder`, and yield its `Server`."""
    port, log = free_port(), folder / "server.log"
    with log.open("w") as output:
        server = subprocess.Popen(
            [sys.executable, app, "--host", "127.0.0.1", "--port", str(port), *options],
            env={
                **os.environ,
                "FAIRLENS_CACHE_DIR": str(folder),
                "PYTHONUNBUFFERED": "1",
                **environment,
            },
            stdout=output,
            stderr=output,
        )
    try:
        deadline = time.monotonic() + 180
        while "Running on" not in log.read_text():
            assert server.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        yield Server(f"http://127.0.0.1:{port}", server.pid, log)
    finally:
        server.kill()
        server.wait()


def chromium_path():
    """The system's Chromium or Chrome if there is one, else None for Playwright's own."""
    found = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
    return next(filter(None, found), None)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium_path())
