"""What the dashboard takes for granted in Gradio. Run these before allowing another version."""

import inspect
import json
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import gradio as gr
import pytest
from gradio.queueing import Queue
from packaging.requirements import Requirement
from packaging.version import Version

from fairlens.dashboard import sign_in
from fairlens.dashboard.app import ROUTE, STATIC, address_of
from tests.visitor import over_http


def status_of(address, body=None, **headers):
    try:
        with urlopen(Request(address, body, headers)) as answer:
            return answer.status
    except HTTPError as error:
        return error.code


def test_only_this_minor_version_is_allowed():
    lines = (Path(__file__).parents[2] / "requirements.txt").read_text().splitlines()
    [allowed] = (Requirement(line).specifier for line in lines if line.startswith("gradio"))
    major, minor, *_ = Version(gr.__version__).release
    around = (f"{major}.{minor - 1}.99", gr.__version__, f"{major}.{minor + 1}.0")
    assert [version in allowed for version in around] == [False, True, False]


def test_the_idle_queue_sleeps_for_as_long_as_it_is_told():
    for name in "sleep_when_free", "progress_update_sleep_when_free":
        assert f"asyncio.sleep(self.{name})" in inspect.getsource(Queue)


def test_the_route_that_signing_in_leaves_open_is_the_one_gradio_starts_with():
    assert sign_in._STARTUP_ROUTE.rpartition("/")[2] in inspect.getsource(gr.Blocks.launch)


def test_the_one_route_is_private_and_does_not_wait_in_gradios_queue(server):
    assert "workspace" in over_http(server.address)({"name": "someone", "leaving": False})
    with urlopen(f"{server.address}/config") as answer:
        [route] = json.load(answer)["dependencies"]
    assert (route["api_name"], route["api_visibility"], route["queue"]) == (ROUTE, "private", False)


def test_a_message_that_is_not_valid_stays_out_of_the_log(server, capfd):
    with pytest.raises(HTTPError):
        over_http(server.address)({"name": "someone", "events": "my private words"})
    assert "private words" not in "".join(capfd.readouterr())


def test_only_the_pages_own_files_are_served_and_none_is_stored(server):
    assert status_of(f"{server.address}/{address_of(STATIC / 'page.js')}") == 200
    assert status_of(f"{server.address}/{address_of(STATIC.parent / 'frame.html')}") == 403
    form = (
        b'--x\r\nContent-Disposition: form-data; name="files"; filename="a"\r\n\r\nab\r\n--x--\r\n'
    )
    kind = {"Content-Type": "multipart/form-data; boundary=x"}
    assert status_of(f"{server.address}/gradio_api/upload", form, **kind) == 413
