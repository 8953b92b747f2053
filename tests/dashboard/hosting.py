"""A dashboard in the tests' own process, where its model can be held up at will."""

from fairlens.dashboard.app import build_dashboard
from fairlens.dashboard.server import LOOPBACK, listen
from fairlens.jobs.limits import LOCAL
from tests.jobs.holding import held, started
from tests.serving import free_port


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

    def held(self):
        return held(self.runner._scheduler)
