"""A dashboard in the tests' own process, where its model can be held up at will."""

from contextlib import closing

from fairlens.dashboard.app import build_dashboard
from fairlens.dashboard.page import Page
from fairlens.dashboard.server import LOOPBACK, listen
from fairlens.dashboard.view.host import Host
from fairlens.jobs.limits import LOCAL
from tests.jobs.holding import held, started
from tests.serving import free_port
from tests.visitor import Visitor, in_process, paused


def arrive(page, **fields):
    """Open the page paused and without a browser, wait for it, and close it after a `with`."""
    visitor = Visitor(in_process(page), paused(**fields))
    visitor.wait()
    return closing(visitor)


def arrive_unscored(folder):
    """Open a page on the model in `folder`, without scoring the bundled pairs."""
    return arrive(Page(Host(started(folder))), stopped="builtin:en")


class Hosted:
    """Each start has a new runner and a new app, as after a restart, at the same address."""

    def __init__(self, folder, limits=LOCAL, data_dir=None, password=None):
        self._folder, self._limits, self._data_dir = folder, limits, data_dir
        self._port = free_port()
        self.address = f"http://{LOOPBACK}:{self._port}"
        self.start(password)

    def start(self, password=None):
        self.runner = started(self._folder, self._limits)
        self.blocks = build_dashboard(self.runner, self._data_dir)
        listen(self.blocks, self._limits, LOOPBACK, self._port, password)

    def close(self):
        self.blocks.close(verbose=False)

    def restart(self, password=None):
        self.close()
        self.start(password)

    def held(self):
        return held(self.runner._scheduler)
