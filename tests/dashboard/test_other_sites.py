"""Another site may frame a public server, and may not use a local one. Both sites are loopback."""

import json
import threading
import time
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from types import SimpleNamespace

import pytest
import uvicorn
from gradio.exceptions import ServerFailedToStartError
from playwright.sync_api import expect

from fairlens.dashboard import server as serving
from fairlens.jobs.limits import PUBLIC
from tests.dashboard.driving import enter, settle, without_figures
from tests.dashboard.hosting import Hosted
from tests.serving import chromium_path
from tests.visitor import Visitor, over_http, paused


class _Framing(BaseHTTPRequestHandler):
    """Its page frames the address that follows the question mark."""

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        framed = self.path.partition("?")[2]
        self.wfile.write(f'<iframe src="{framed}" width=1200 height=700></iframe>'.encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def other_site():
    """To a browser, localhost is another site than 127.0.0.1."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Framing) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        yield f"http://localhost:{site.server_port}"
        site.shutdown()


class TestInAFrame:
    @pytest.fixture
    def server(self, llama_folder):
        with closing(Hosted(llama_folder, PUBLIC, password="sesame")) as server:
            yield server

    def test_signing_in_holds_though_third_party_cookies_are_blocked(
        self, browser, server, other_site, tmp_path
    ):
        (tmp_path / "Default").mkdir()
        blocking = {"profile": {"cookie_controls_mode": 1}}
        (tmp_path / "Default" / "Preferences").write_text(json.dumps(blocking))
        with browser.browser_type.launch_persistent_context(
            tmp_path,
            executable_path=chromium_path(),
            channel="chromium",
        ) as context:
            page = without_figures(context.new_page())
            page.goto(f"{other_site}/?{server.address}")
            frame = page.frames[1]
            frame.evaluate("document.cookie = 'unpartitioned=1; SameSite=None; Secure'")
            assert context.cookies() == []

            enter(frame, "Password", "sesame")
            enter(settle(frame), "Prompt 1", "The old")
            expect(frame.locator("#token-check")).to_contain_text("Unequal")
            page.reload()
            expect(settle(page.frames[1]).get_by_label("Prompt 1", exact=True)).to_be_visible()


def test_a_local_server_refuses_another_sites_page_but_not_its_link(
    lasting_tab, server, other_site
):
    with closing(without_figures(lasting_tab.context.new_page())) as page:
        with page.expect_response(f"{server.address}/") as framed:
            page.goto(f"{other_site}/?{server.address}")
        assert framed.value.status == 403
        posting = "url => fetch(url, {method: 'POST', mode: 'no-cors', body: '{}'}).catch(String)"
        with page.expect_response("**/run/exchange") as posted:
            page.evaluate(posting, f"{server.address}/gradio_api/run/exchange")
        assert posted.value.status == 403
        page.evaluate("url => { location = url }", server.address)
        expect(settle(page).get_by_label("Prompt 1", exact=True)).to_be_visible()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1"}, 200),
        ({"Host": "[::1]:1"}, 200),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "localhost.example"}, 403),
        ({"Origin": "http://localhost:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://proxy.example", "X-Forwarded-Host": "proxy.example"}, 200),
        ({"Sec-Fetch-Site": "same-site"}, 403),
    ],
)
def test_a_local_server_answers_only_under_its_own_name(server, headers, status):
    with closing(HTTPConnection(server.address.removeprefix("http://"))) as connection:
        connection.request("GET", "/config", headers=headers)
        assert connection.getresponse().status == status


def test_it_comes_up_though_that_takes_longer_than_gradio_waits(llama_folder, monkeypatch):
    gave_up, gradio_start, startup = (
        threading.Event(),
        serving._gradio_start,
        uvicorn.Server.startup,
    )

    def start_and_give_up(server):
        with pytest.raises(ServerFailedToStartError) as failure:
            gradio_start(server)
        gave_up.set()
        raise failure.value

    async def slowly(*given, **options):
        gave_up.wait(60)
        await startup(*given, **options)

    # Gradio's clock gains a second each time that it is read.
    clock = SimpleNamespace(time=count().__next__, sleep=time.sleep)
    monkeypatch.setattr("gradio.http_server.time", clock)
    monkeypatch.setattr(serving, "_gradio_start", start_and_give_up)
    monkeypatch.setattr(uvicorn.Server, "startup", slowly)
    with closing(Hosted(llama_folder)) as server:
        assert gave_up.is_set()
        with closing(Visitor(over_http(server.address), paused())) as visitor:
            assert visitor.control("Top K")["value"] == "5"
