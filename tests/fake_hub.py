"""Enough of the Hugging Face hub's HTTP interface, on loopback, to download from."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse

COMMIT = "c" * 40


@contextmanager
def fake_hub(repositories, gated=()):
    """Serves {"owner/name": {"file": bytes}}. Yields its address and the files downloaded."""
    downloaded = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = unquote(urlparse(self.path).path)
            found = re.match(
                r"/(?:api/)?(?:models/|datasets/)?([^/]+/[^/]+)/?(\w*)/?([^/]*)/?(.*)", path
            )
            name, action, revision, file = found.groups() if found else [None] * 4
            if name not in repositories:
                return self.refuse(404, "RepoNotFound")
            if revision not in ("", "main", COMMIT):
                return self.refuse(404, "RevisionNotFound")
            files = repositories[name]
            if action == "tree":
                listing = [
                    {"type": "file", "path": file, "size": len(data), "oid": digest(data)}
                    for file, data in files.items()
                ]
                return self.answer(json.dumps(listing).encode())
            if action != "resolve":
                return self.answer(json.dumps({"id": name, "sha": COMMIT}).encode())
            if name in gated:
                return self.refuse(403, "GatedRepo")
            if file not in files:
                return self.refuse(404, "EntryNotFound")
            if self.command == "GET":
                downloaded.append(f"{name}/{file}")
            return self.answer(files[file])

        def do_HEAD(self):
            self.do_GET()

        def refuse(self, status, code):
            self.answer(b"{}", status, {"X-Error-Code": code})

        def answer(self, body, status=200, headers=()):
            self.send_response(status)
            usual = {"Content-Length": len(body), "ETag": digest(body), "X-Repo-Commit": COMMIT}
            for name, value in {**usual, **dict(headers)}.items():
                self.send_header(name, value)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", downloaded
        finally:
            server.shutdown()


def digest(data):
    return hashlib.sha1(data).hexdigest()
