"""An OpenAI-compatible endpoint as a responder."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import UTC, datetime
from queue import SimpleQueue
from time import monotonic, sleep
from typing import Annotated
from urllib.parse import urlsplit

from fairlens.behaviour.design.conversations import Conversation, ReplySettings
from fairlens.behaviour.responders.completions import MISSING, Completion
from fairlens.behaviour.responders.remote import Received, Remote, require_probabilities
from fairlens.behaviour.responders.reply_store import ReplyStore
from fairlens.errors import FairLensError, Hint, Message
from fairlens.options import Option, Options
from fairlens.progress import Clock, Progress, reporting
from fairlens.storage.formats import digest
from fairlens.wording import counted

_POLL_SECONDS = 0.05
# After a failure, how long the requests that are under way get to arrive and be stored.
_GRACE_SECONDS = 30

_logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class RequestLimits(Options):
    """How hard an endpoint may be used."""

    heading = "Endpoint"

    concurrency: Annotated[int, Option("How many requests to have under way at once.", 1, 256)] = 8
    max_requests: Annotated[
        int, Option("Refuse a run that needs more new requests than this.", 0, metavar="N")
    ] = 20_000


@dataclass(frozen=True)
class Endpoint(Remote):
    """A model behind an OpenAI-compatible API, for `decisions`, `texts`, `audit` and `gate`.

    Any key is read from the environment variable FAIRLENS_API_KEY, and is stored nowhere.

    Attributes:
        url: The API's base, such as "http://127.0.0.1:8080/v1".
        model: The model's name on that server.
        system: A system prompt to send with every request.
        concurrency: How many requests to have under way at once.
        max_requests: A run that needs more new requests than this is refused.
    """

    url: str
    _: KW_ONLY
    concurrency: int = RequestLimits.concurrency
    max_requests: int = RequestLimits.max_requests

    place = "endpoint"

    def __post_init__(self) -> None:
        object.__setattr__(self, "url", base_url(self.url))
        limits = RequestLimits(concurrency=self.concurrency, max_requests=self.max_requests)
        object.__setattr__(self, "concurrency", limits.concurrency)
        super().__post_init__()

    def require_allowance(self, requests: int) -> None:
        """Refuse to make this many requests, if that is over the limit."""
        if requests > self.max_requests:
            raise FairLensError(
                f"This needs {counted(requests, 'request')}, and the limit is "
                f"{self.max_requests:,}. Use fewer cases",
                Hint("max_requests", ", or allow them with {}", requests, ", or raise the limit"),
                ".",
            )

    def completion_steps(
        self, conversations: Sequence[Conversation], settings: ReplySettings, *, cache: bool
    ) -> Generator[Progress, None, Received]:
        def key_of(each: Conversation) -> str:
            return digest(self.url, self.body(each, settings), each.custom_id)

        store = ReplyStore(grows=cache)
        found = [(cache and store.get(key_of(each))) or MISSING for each in conversations]
        needed = [at for at, each in enumerate(found) if each is MISSING]
        self.require_allowance(len(needed))
        _logger.warning(self._announcement(len(needed), [e for e in found if e is not MISSING]))

        def keep(at: int, completion: Completion) -> None:
            require_probabilities(completion, settings)
            store.put(key_of(conversations[at]), completion)
            found[at] = completion

        if needed:
            yield from self._request_steps(
                needed, lambda at: self.body(conversations[at], settings), keep
            )
        return Received(found, (), {"endpoint": self.url, "asked": _dates(found)})

    def _request_steps(
        self,
        needed: list[int],
        body_of: Callable[[int], dict[str, object]],
        keep: Callable[[int, Completion], None],
    ) -> Generator[Progress]:
        """Have threads send the requests. If this is closed, they end after those under way."""
        from fairlens.behaviour.responders.client import Client  # It takes half a second.

        client, waiting = Client(self.url, self.concurrency), deque(needed)
        failures, done = SimpleQueue[BaseException](), list[int]()

        def work() -> None:
            try:
                while not client.stopped.is_set() and (at := _next_of(waiting)) is not None:
                    keep(at, client.complete(body_of(at)))
                    done.append(at)
            except BaseException as error:
                failures.put(error)
                client.stopped.set()

        def shares() -> Generator[float]:
            while not client.stopped.is_set() and len(done) < len(needed):
                yield len(done) / len(needed)
                sleep(_POLL_SECONDS)

        def described(step: Progress) -> Progress:
            label = step.label + "; the server asked for a pause" * client.is_waiting
            return Progress(label, step.fraction, step.seconds_left)

        # As daemons, so that a stopped command does not wait for a slow server.
        count = min(self.concurrency, len(needed))
        threads = [threading.Thread(target=work, daemon=True) for _ in range(count)]
        try:
            for thread in threads:
                thread.start()
            clock = Clock("requests", len(needed))
            yield from reporting(clock.timing(shares(), len(needed)), described)
        finally:
            client.stopped.set()
        deadline = monotonic() + _GRACE_SECONDS
        for thread in threads:
            thread.join(max(deadline - monotonic(), 0))
        client.close()
        if not failures.empty():
            raise failures.get()

    def _announcement(self, count: int, stored: Sequence[Completion]) -> str:
        text = f"Making {counted(count, 'request')} to {self.url}."
        if not stored:
            return text
        return Message(
            f"{text} Another {len(stored):,} have stored replies, from {_dates(stored)}.",
            Hint("cache", " To ask again, use {}.", False),
        )


def base_url(given: str) -> str:
    """Check an endpoint's URL. A message never quotes it, since it may hold a key."""
    try:
        parts = urlsplit(given.strip())
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not given.strip().isprintable():
        raise FairLensError("The endpoint is not a URL. Write it like http://127.0.0.1:8080/v1.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise FairLensError(
            "The endpoint's URL has a login or a query, which results would record. Remove that, "
            "and put any key in the environment variable FAIRLENS_API_KEY."
        )
    return parts.geturl().rstrip("/").removesuffix("/chat/completions")


def _next_of(waiting: deque[int]) -> int | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None


def _dates(completions: Sequence[Completion]) -> str:
    """The day on which the completions came, in UTC, or the first and the last."""
    times = [each.received for each in completions]
    days = (f"{datetime.fromtimestamp(each, UTC):%Y-%m-%d}" for each in (min(times), max(times)))
    return " to ".join(dict.fromkeys(days))
