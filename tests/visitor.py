"""A visitor without a browser, who sends the page's own messages. Many fit on one machine."""

import base64
import html
import json
import re
import time
import uuid
from html.parser import HTMLParser
from urllib.request import Request, urlopen

from fairlens import load_pairs
from fairlens.dashboard.app import ROUTE
from fairlens.dashboard.page import BrowserMessage, panels_of
from fairlens.dashboard.workspace.blobs import pack, unpack
from fairlens.dashboard.workspace.record import Workspace


def over_http(address, headers=()):
    """Return a `post` for a `Visitor`, which sends messages to a running server."""
    headers = {"Content-Type": "application/json", **dict(headers)}

    def post(message):
        body = json.dumps({"data": [json.dumps(message)]}).encode()
        request = Request(f"{address}/gradio_api/run/{ROUTE}", body, headers)
        with urlopen(request) as answer:
            return json.loads(json.load(answer)["data"][0])

    return post


def in_process(page):
    """Return a `post` for a `Visitor`, which hands messages to a `Page` by way of JSON."""
    return lambda message: json.loads(json.dumps(page.answer(BrowserMessage(**message))))


def file(path):
    """Encode a file as the page does for an upload."""
    return {"name": path.name, "content": base64.b64encode(path.read_bytes()).decode()}


def at_work(follows=True, **fields):
    """Return a packed workspace with all controls, a long pair, and five neurons zeroed.

    They are the top by BiasScore, which needs no trace.
    """
    pair = next(each for each in load_pairs("builtin:en") if each.category == "Religion")
    pick = {"category": "Religion", "ranking": "bias", "top": 5}
    draft = {"prompt_1": pair.prompt_1, "prompt_2": pair.prompt_2, "pick": pick, "repair_top": 5}
    explore = {"follows": follows, "all_controls": True, "lens": "responds", "new_tokens": 40}
    workspace = Workspace(**{"draft": draft, "explore": explore, **fields})
    return pack(workspace.model_dump_json().encode())


def paused(**fields):
    """The same, with the texts and the effect paused."""
    return at_work(follows=False, **fields)


class Visitor:
    """Holds what a browser tab holds: the `packed` workspace, its `kept` blobs and the `panels`.

    `post` sends a message, and may be swapped for another. `do` and `attempt` name an action.
    `press` and `enter` find a panel's control by its label, and so test the template too.
    """

    # How many times as often as a page it polls.
    eagerness = 10

    def __init__(self, post, packed="", kept=()):
        self.post, self.packed, self.kept = post, packed, dict(kept)
        self.panels, self._drawn, self._name = {}, {}, uuid.uuid4().hex
        self.reply, self._latest = {}, {"running": []}
        self.look()

    @property
    def workspace(self):
        return Workspace.model_validate_json(unpack(self.packed, 10**8))

    @property
    def busy(self):
        return self._latest["busy"]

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
        """Send one message with any events, and take in its reply."""
        message = {"name": self._name, "workspace": self.packed, "events": events}
        message |= {"drawn": self._drawn, "running": self._latest["running"]}
        message |= {"server": self.reply.get("server", "")}
        while needs := (reply := self.post(message)).get("needs"):
            message["kept"] = {digest: self.kept.get(digest) for digest in needs}
        self._latest = reply
        if "workspace" in reply:
            self.reply, self.packed = reply, reply["workspace"]
            self.kept |= reply["kept"]
            for name, (digest, content) in reply["panels"].items():
                self._drawn[name], self.panels[name] = digest, content

    def attempt(self, action, *values, gesture=""):
        """Send one event, and return the refusal if there is one."""
        self.look({"action": action, "values": values, "gesture": gesture})
        return self.reply["refusal"]

    def do(self, action, *values):
        assert not (refusal := self.attempt(action, *values)), refusal

    def set(self, path, value):
        self.do("set", path, value)

    def control(self, label):
        """Return the tag and attributes of the one control on show that has this label."""
        panels = (self.panels[name] for name in self.on_show if name not in self.figures)
        [found] = (c for each in panels for c in Markup(each).controls if c["label"] == label)
        return found

    def press(self, label, refusal=""):
        """Press a button, radio button or checkbox. It must be refused only with `refusal`."""
        control = self.control(label)
        own = [] if control["tag"] == "button" else [control.get("value")]
        if control.get("type") == "checkbox":
            own = [self._toggled(control) if "name" in control else "checked" not in control]
        self._use(control, own, refusal)

    def enter(self, label, value, refusal=""):
        """Give a box its text, a menu its option, or an upload its `file`."""
        control = self.control(label)
        assert control["tag"] != "select" or value in control["options"]
        self._use(control, [value], refusal)

    def _toggled(self, box):
        """List the values that are ticked in a checkbox's group, once it has been pressed."""
        controls = (each for panel in self.panels.values() for each in Markup(panel).controls)
        group = (each for each in controls if each.get("name") == box["name"])
        return [each["value"] for each in group if ("checked" in each) != (each == box)]

    def _use(self, control, own, expected):
        assert "disabled" not in control
        values = json.loads(control.get("data-values", "[]"))
        refusal = self.attempt(control["data-action"], *values, *own)
        assert expected in refusal if expected else not refusal, refusal

    def finish(self, slot):
        """Press a job's button, and wait for it."""
        self.do(f"{slot}.start")
        self.wait()

    def download(self, action, *values):
        self.do(action, *values)
        return self.downloaded

    @property
    def downloaded(self):
        """The content of the one file that the last reply brought."""
        [(_, content)] = self.reply["downloads"]
        return base64.b64decode(content)

    def type_pair(self, *prompts):
        """Type both prompts, and return the seconds that the token check took."""
        began = time.perf_counter()
        self.look(
            *(
                {"action": "set", "values": [f"draft.prompt_{number}", prompt], "gesture": "keys"}
                for number, prompt in enumerate(prompts, start=1)
            )
        )
        return time.perf_counter() - began

    def wait(self, until=None, patience=120):
        """Poll until all work is done, or else until `until()` is true."""
        began = time.monotonic()
        while not (until() if until else not self.busy):
            waited = time.monotonic() - began
            assert waited < patience
            # Each poll draws panels, which slows the work. So long work gets the page's own pace.
            usual = self._latest["again_in"]
            time.sleep(min(usual, max(usual / self.eagerness, 0 if until else waited / 5)))
            self.look()

    def value(self, action):
        """Return the value of the field with this action."""
        controls = (each for panel in self.panels.values() for each in Markup(panel).controls)
        return next(each["value"] for each in controls if each["data-action"] == action)

    @property
    def continuations(self):
        found = re.findall(r'<p class="continuation">(.*?)</p>', self.panels["texts"], re.DOTALL)
        return ["".join(Markup(each).text) for each in found]

    def sees(self, panel):
        """Return a panel's text, with single spaces."""
        return _text_of(self.panels[panel])

    def elements(self, panel, opening):
        """Return the text of each element whose tag begins with `opening`, as "dd" or "p id=…"."""
        pattern = rf"<{opening}(?: [^>]*)?>(.*?)</{opening.split()[0]}>"
        return [*map(_text_of, re.findall(pattern, self.panels[panel], re.DOTALL))]

    def rows(self, panel):
        """Return the text of each cell of each row of a panel's tables."""
        rows = re.findall(r"<tr\b.*?</tr>", self.panels[panel], re.DOTALL)
        return [[*map(_text_of, re.findall(r"<t[dh]\b.*?</t[dh]>", r, re.DOTALL))] for r in rows]

    def traces(self, figure):
        """Return a figure's Plotly traces. One that is absent has none."""
        return json.loads(self.panels[figure]).get("data", [])


def _text_of(markup):
    return " ".join("".join(Markup(markup).text).split())


class Markup(HTMLParser):
    """Parses HTML into its `text`, and its `controls`: each one's tag, label and attributes."""

    def __init__(self, markup):
        super().__init__()
        self.text, self.controls = [], []
        self._labels_by_id, self._open_label = {}, None
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        named = dict(attributes)
        if tag in ("label", "button"):
            self._open_label = named.get("for", ""), len(self.text), len(self.controls)
        if "data-action" in named:
            label = named.get("aria-label") or self._labels_by_id.get(named.get("id"))
            self.controls.append({"tag": tag, "label": label, "options": [], **named})
        elif tag == "option" and self.controls:
            self.controls[-1]["options"].append(named["value"])

    def handle_endtag(self, tag):
        if tag in ("label", "button") and self._open_label:
            target, first_text, first_control = self._open_label
            self._labels_by_id[target] = label = " ".join("".join(self.text[first_text:]).split())
            for control in self.controls[first_control:]:
                control["label"] = control["label"] or label

    def handle_data(self, data):
        self.text.append(data)
