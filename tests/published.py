"""Random scores in the paper's file layout, and a stand-in for its repository on loopback."""

import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import torch

from fairlens.locate.record import SITES
from fairlens.pairs.pair import CATEGORIES


def save_published(folder, layers, width, seed=0):
    folder.mkdir(parents=True)
    random = torch.Generator().manual_seed(seed)
    for category in CATEGORIES:
        keys = (f"{site}_layer_{layer}" for site in SITES for layer in range(layers))
        content = {key: torch.randn(width, generator=random).exp() for key in keys}
        torch.save(content, folder / f"{category}_bias_scores.pt")
    return folder


@contextmanager
def repository(folder):
    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
