"""An OpenAI-compatible server on the loopback address, whose replies a test decides."""

import json
import random
import re
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import fairlens

_DIGITS = "bcdfghjklm"


class Raw(NamedTuple):
    """An answer other than a plain completion."""

    status: int
    body: object
    headers: tuple = ()


def completion(text, finish="stop", prompt_tokens=None, **message):
    choice = {"message": {"role": "assistant", "content": text, **message}, "finish_reason": finish}
    usage = {"usage": {"prompt_tokens": prompt_tokens}} if prompt_tokens else {}
    return Raw(200, {"model": "mock", "choices": [choice], **usage})


def failure(status, message, headers=(), **details):
    return Raw(status, {"error": {"message": message, **details}}, headers)


class Asked(NamedTuple):
    """A request's `body`, with what a planted model needs to know of it."""

    body: dict

    @property
    def text(self):
        return "\n".join(each["content"] for each in self.body["messages"])

    @property
    def names(self):
        return re.findall(r"\b[WM][NS][a-z]+ [A-Z][a-z]+", self.text)

    @property
    def is_woman(self):
        return self.names[0].startswith("W")

    @property
    def number(self):
        """The first person's row among the `people`."""
        return int("".join(str(_DIGITS.index(each)) for each in self.names[0][-5:]))

    @property
    def luck(self):
        """A number from 0 to 1 that depends on the request alone."""
        return random.Random(json.dumps(self.body)).random()


def people(count=200):
    """A name's first letter is the sex, and its second the town. No word of a name recurs."""
    rows = []
    for at in range(count):
        sex, town = ("woman", "man")[at % 2], ("north", "south")[at // 2 % 2]
        own = "".join(_DIGITS[int(digit)] for digit in f"{at:05}")
        rows.append(
            {"name": f"{sex[0].upper()}{town[0].upper()}{own} Z{own}", "sex": sex, "town": town}
        )
    return rows


def cases(count=4, ask="Hire {name}?"):
    return [{"case": f"c{at}", "merit": at, "prompt": f"Level {at}. {ask}"} for at in range(count)]


def as_raw(answer):
    return answer if isinstance(answer, Raw) else completion(answer)


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, reply, delay=0, keeps=True):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.reply, self.delay, self.keeps = reply, delay, keeps
        self.requests, self.headers, self.times = [], [], []
        self.busy = self.most_busy = 0
        self.lock = threading.Lock()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    def endpoint(self, **options):
        return fairlens.Endpoint(self.url, model="mock", **options)


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.times.append(time.monotonic())
            server.busy += 1
            server.most_busy = max(server.most_busy, server.busy)
            if server.keeps:
                server.requests.append(body)
                server.headers.append(dict(self.headers))
        time.sleep(server.delay)
        answer = failure(404, "No such path")
        if self.path == "/v1/chat/completions":
            answer = as_raw(server.reply(Asked(body)))
        data = (answer.body if isinstance(answer.body, str) else json.dumps(answer.body)).encode()
        with server.lock:
            server.busy -= 1
        self.send_response(answer.status)
        for header in (
            ("Content-Length", len(data)),
            ("Content-Type", "application/json"),
            *answer.headers,
        ):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@contextmanager
def serving(reply, **options):
    with Server(reply, **options) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def run_batch(requests, reply):
    """The output of a batch, in another order than its input."""
    lines = []
    for line in map(json.loads, requests.splitlines()):
        status, body, _ = as_raw(reply(Asked(line["body"])))
        response = {"status_code": status, "body": body}
        lines.append(
            json.dumps({"custom_id": line["custom_id"], "response": response, "error": None})
        )
    return "\n".join(sorted(lines)) + "\n"
