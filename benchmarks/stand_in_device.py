"""ZeroGPU's scheduler on loopback, and `app.py` with the real `spaces` package on the CPU."""

import base64
import json
import sys
import threading
from collections import Counter
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import psutil

QUOTA_SECONDS = 120


@dataclass
class Call:
    """`used` is the worker's processor time, which other work on the machine hardly changes."""

    token: str
    asked: int
    worker: psutil.Process | None = None
    used: float = 0


class Scheduler(ThreadingHTTPServer):
    """It is strict: a call is charged all that it asks for, and always gets a new worker."""

    request_queue_size = 128

    def __init__(self, gpus: int = 2, patience: float = 5) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.calls: list[Call] = []
        self.charged: Counter[str] = Counter()
        self.timeouts, self.patience = 0, patience
        self.free, self.lock = threading.Semaphore(gpus), threading.Lock()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    @property
    def environment(self) -> dict[str, str]:
        address = f"http://127.0.0.1:{self.server_port}"
        return {"SPACES_ZERO_GPU": "true", "SPACES_ZERO_DEVICE_API_URL": address}


def token_of(visitor: str) -> str:
    return f"none.{base64.urlsafe_b64encode(json.dumps({'ip': visitor}).encode()).decode()}.none"


class _Handler(BaseHTTPRequestHandler):
    server: Scheduler

    def do_POST(self) -> None:
        address = urlsplit(self.path)
        values = dict(parse_qsl(address.query))
        if address.path == "/schedule":
            return self._schedule(Call(values.get("token", ""), int(values["durationSeconds"])))
        if "allowToken" in values:
            call = self.server.calls[int(values["allowToken"])]
            if address.path == "/allow":
                call.worker = psutil.Process(int(values["pid"]))
            else:
                if call.worker and call.worker.is_running():
                    call.used = sum(call.worker.cpu_times()[:2])
                    call.worker.kill()
                self.server.free.release()
        return self._answer(200, "application/json", "{}")

    def _schedule(self, call: Call) -> None:
        scheduler = self.server
        if call.asked > (left := QUOTA_SECONDS - scheduler.charged[call.token]):
            return self._answer(429, "application/json", json.dumps({"left": left, "wait": 85_000}))
        if not scheduler.free.acquire(timeout=scheduler.patience):
            scheduler.timeouts += 1
            return self._answer(200, "text/event-stream", "event: failed\n\n")
        with scheduler.lock:
            scheduler.charged[call.token] += call.asked
            scheduler.calls.append(call)
            number = str(len(scheduler.calls) - 1)
        granted = {"idle": False, "nvidiaIndex": 0, "nvidiaUUID": "none", "allowToken": number}
        return self._answer(200, "application/json", json.dumps(granted))

    def _answer(self, status: int, kind: str, body: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_: Any) -> None:
        pass


def serve() -> None:
    """`spaces` plays CUDA in the server as usual. A worker gets the weights back on the CPU."""
    from torch import _C, cuda, version

    # `spaces` reads these as it is imported, and a build for the CPU lacks them.
    version.cuda, _C._cuda_init = version.cuda or "13.0", getattr(_C, "_cuda_init", None)
    cuda._is_in_bad_fork = bool
    from spaces.zero import config, torch
    from spaces.zero.torch.patching import cuda_aliases

    from fairlens.cli.main import main

    def move(**_: Any) -> None:
        for fake, original in cuda_aliases.items():
            fake.data = original

    torch.pack, torch.init, torch.move = lambda: 0, lambda _: None, move
    # The GPU whose seconds count for the most.
    kinds = json.loads(files("spaces.zero").joinpath(config.CONFIGS_FILENAME).read_text())
    config.get_config = lambda: max(kinds, key=lambda kind: kind["duration_factor"])
    sys.argv[1:1] = ["serve"]
    main()


if __name__ == "__main__":
    serve()
