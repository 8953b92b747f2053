"""A visitor without a browser, who sends the page's own messages. Many fit on one machine."""

import base64
import html
import json
import re
import time
import uuid
from html.parser import HTMLParser
from urllib.request import Request, urlopen

from fairlens.dashboard.app import ROUTE
from fairlens.dashboard.page import BrowserMessage, panels_of
from fairlens.dashboard.workspace.blobs import unpack
from fairlens.dashboard.workspace.record import Workspace


def over_http(address, headers=()):
    headers = {"Content-Type": "application/json", **dict(headers)}

    def post(message):
        body = json.dumps({"data": [json.dumps(message)]}).encode()
        request = Request(f"{address}/gradio_api/run/{ROUTE}", body, headers)
        with urlopen(request) as answer:
            return json.loads(json.load(answer)["data"][0])

    return post


def in_process(page):
    return lambda message: json.loads(json.dumps(page.answer(BrowserMessage(**message))))


def file(path):
    """As the page sends an upload."""
    return {"name": path.name, "content": base64.b64encode(path.read_bytes()).decode()}


class Visitor:
    """It holds what a browser tab does. `post` sends a message, and may be swapped for another."""

    def __init__(self, post, packed="", kept=()):
        self.post, self.packed, self.kept = post, packed, dict(kept)
        self.panels, self._drawn, self._name = {}, {}, uuid.uuid4().hex
        self.reply, self._news = {}, {"running": []}
        self.look()

    @property
    def workspace(self):
        return Workspace.model_validate_json(unpack(self.packed, 10**8))

    @property
    def busy(self):
        return self._news["busy"]

    @property
    def link(self):
        """The query of the link that Explore offers."""
        return html.unescape(re.search(r'href="\?(.*?)"', self.panels["link"])[1])

    @property
    def on_show(self):
        """The names of the open tab's panels, and of those that every tab has."""
        return list(panels_of(self.workspace))

    @property
    def figures(self):
        return {name for name, content in self.panels.items() if content.startswith("{")}

    def close(self):
        self.post({"name": self._name, "leaving": True})

    def look(self, *events):
        message = {"name": self._name, "workspace": self.packed, "events": events}
        message |= {"drawn": self._drawn, "running": self._news["running"]}
        while needs := (reply := self.post(message)).get("needs"):
            message["kept"] = {digest: self.kept.get(digest) for digest in needs}
        self._news = reply
        if "workspace" in reply:
            self.reply, self.packed = reply, reply["workspace"]
            self.kept |= reply["kept"]
            for name, (digest, content) in reply["panels"].items():
                self._drawn[name], self.panels[name] = digest, content

    def attempt(self, action, *values, gesture=""):
        """Returns the refusal, if there is one."""
        self.look({"action": action, "values": values, "gesture": gesture})
        return self.reply["refusal"]

    def do(self, action, *values):
        assert not (refusal := self.attempt(action, *values)), refusal

    def set(self, path, value):
        self.do("set", path, value)

    def finish(self, slot):
        """Press a job's button, and wait for it."""
        self.do(f"{slot}.start")
        self.wait()

    def download(self, action, *values):
        self.do(action, *values)
        [(_, content)] = self.reply["downloads"]
        return base64.b64decode(content)

    def type_pair(self, *prompts):
        """Returns the seconds that the token check took."""
        began = time.perf_counter()
        self.look(
            *(
                {"action": "set", "values": [f"draft.prompt_{number}", prompt], "gesture": "keys"}
                for number, prompt in enumerate(prompts, start=1)
            )
        )
        return time.perf_counter() - began

    def wait(self, until=None, patience=120):
        """Asks as often as the page would, until all work is done or else `until` is true."""
        deadline = time.monotonic() + patience
        while not (until() if until else not self.busy):
            assert time.monotonic() < deadline
            time.sleep(self._news["again_in"] / self.eagerness)
            self.look()

    # How many times as often as a page it asks.
    eagerness = 10

    def value(self, action):
        """That of the field with this action."""
        controls = (each for panel in self.panels.values() for each in Markup(panel).controls)
        return next(each["value"] for each in controls if each["data-action"] == action)

    @property
    def continuations(self):
        found = re.findall(r'<p class="continuation">(.*?)</p>', self.panels["texts"], re.DOTALL)
        return ["".join(Markup(each).text) for each in found]

    def sees(self, panel):
        """A panel's text, with single spaces."""
        return " ".join("".join(Markup(self.panels[panel]).text).split())


class Markup(HTMLParser):
    """Its text, and each control's tag and attributes."""

    def __init__(self, markup):
        super().__init__()
        self.text, self.controls = [], []
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        if "data-action" in (named := dict(attributes)):
            self.controls.append({"tag": tag, "options": [], **named})
        elif tag == "option" and self.controls:
            self.controls[-1]["options"].append(named["value"])

    def handle_data(self, data):
        self.text.append(data)
