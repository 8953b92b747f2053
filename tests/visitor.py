"""A visitor without a browser, who sends the page's own requests. Many fit on one machine."""

import json
import time
import uuid
from contextlib import closing
from urllib.request import Request, urlopen


class Layout:
    """The page's components and listeners, as its configuration gives them."""

    def __init__(self, address):
        self.address = address
        with urlopen(f"{address}/config") as response:
            config = json.load(response)
        self.listeners = config["dependencies"]
        self.properties = {each["id"]: each["props"] for each in config["components"]}

    def find(self, name):
        """A component by its label, its element's id or a button's text."""
        keys = "elem_id", "label", "value"
        return next(i for key in keys for i, its in self.properties.items() if its.get(key) == name)

    def listener(self, name, event):
        wanted = name and self.find(name)
        return next(
            listener
            for listener in self.listeners
            for source, kind in listener["targets"]
            if kind == event and wanted in (None, source)
        )


class Visitor:
    def __init__(self, layout):
        self._layout, self._session = layout, uuid.uuid4().hex
        self._api = f"{layout.address}/gradio_api"
        self._values = {number: its.get("value") for number, its in layout.properties.items()}
        self._heartbeat = urlopen(f"{self._api}/heartbeat/{self._session}")
        self.do(None, "load")

    def close(self):
        self._heartbeat.close()

    def sees(self, name):
        return self._values[self._layout.find(name)]

    def enter(self, name, value):
        self._values[self._layout.find(name)] = value

    def type_pair(self, *prompts):
        """Returns the seconds that the token check took."""
        for number, prompt in enumerate(prompts, start=1):
            self.enter(f"Prompt {number}", prompt)
        began = time.perf_counter()
        self.do("Prompt 1", "change")
        return time.perf_counter() - began

    def do(self, name, event="click"):
        for _ in self.watch(name, event):
            pass

    def send(self, name, event="click"):
        """Does not wait, and shows no redraw, so it can be used in the middle of a `watch`."""
        self._post("queue/join", self._request(self._layout.listener(name, event)))

    def watch(self, name, event="click"):
        """Yields after each redraw. Closing this drops the connection, as closing a tab does."""
        listener = self._layout.listener(name, event)
        body = self._request(listener)
        if not listener["queue"]:
            self._show(listener, self._post("run/predict", body)["data"])
            return
        event_id = self._post("queue/join", body)["event_id"]
        follows = False
        with closing(urlopen(f"{self._api}/queue/data?session_hash={self._session}")) as stream:
            for message in (json.loads(line[5:]) for line in stream if line.startswith(b"data:")):
                redraws = message["msg"] in ("process_generating", "process_completed")
                if not redraws or message["event_id"] != event_id:
                    continue
                assert message["success"], message
                data, last = message["output"]["data"], message["msg"] == "process_completed"
                # After its first message, a stream wraps each update as a replacement.
                self._show(
                    listener, [new for [(*_, new)] in data] if follows and not last else data
                )
                follows = True
                yield
                if last:
                    return
        raise ConnectionError("The stream ended before the work did.")

    def _request(self, listener):
        return {
            "fn_index": listener["id"],
            "data": [self._values[each] for each in listener["inputs"]],
            "session_hash": self._session,
        }

    def _post(self, route, body):
        headers = {"Content-Type": "application/json"}
        with urlopen(Request(f"{self._api}/{route}", json.dumps(body).encode(), headers)) as answer:
            return json.load(answer)

    def _show(self, listener, updates):
        for number, update in zip(listener["outputs"], updates, strict=True):
            self._values[number] = update.get("value", self._values[number])
