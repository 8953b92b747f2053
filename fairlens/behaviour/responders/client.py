"""Sending one request to an OpenAI-compatible server, and explaining its errors."""

import os
import re
import threading
import time
from dataclasses import replace
from typing import Any

import httpx2
import openai

from fairlens.behaviour.responders.completions import (
    FILTERED,
    Completion,
    as_text,
    completion_in,
    is_filtered,
)
from fairlens.errors import FairLensError, Hint, Message

KEY_VARIABLE = "FAIRLENS_API_KEY"

_RETRIES = 5
# The client adds others from OPENAI_* variables, which are meant for OpenAI alone.
_HEADERS = {"host", "accept", "accept-encoding", "content-type", "content-length", "user-agent"}
# Settings that some models refuse, each with any other name to try.
_OPTIONAL = {"max_tokens": "max_completion_tokens", "temperature": None, "seed": None}
_TOO_LONG = re.compile(r"context.{0,12}(length|size|window)|too (long|many tokens)", re.IGNORECASE)
# A shorter key is a placeholder, such as "none", which an ordinary reply could hold too.
_LEAST_SECRET = 8


class _NotSentError(openai.OpenAIError):
    """A request is given up. The client retries every other failure to send."""


class Client:
    """A connection that several threads share. When the server asks one to wait, all do."""

    def __init__(self, url: str, connections: int) -> None:
        self._url, self._key = url, os.environ.get(KEY_VARIABLE, "").strip()
        if not re.fullmatch("[ -~]*", self._key):
            raise FairLensError(f"{KEY_VARIABLE} holds a character that no key has. Set it again.")
        self.stopped, self._resume_at, self._answers = threading.Event(), 0.0, 0
        self._refused: tuple[str, ...] = ()
        http = _Connection(
            follow_redirects=False,
            limits=httpx2.Limits(
                max_connections=connections, max_keepalive_connections=connections
            ),
            event_hooks={"request": [self._before_sending]},
        )
        self._client = openai.OpenAI(
            base_url=url,
            api_key="unused",
            max_retries=_RETRIES,
            http_client=http,
            on_retry=self._on_retry,
        )

    @property
    def is_waiting(self) -> bool:
        return time.monotonic() < self._resume_at

    def close(self) -> None:
        self._client.close()

    def complete(self, body: dict[str, Any]) -> Completion:
        """Get a request's completion, without any optional setting that the server refuses."""
        while True:
            answers, refused = self._answers, self._refused
            sent = {_OPTIONAL[k] if k in refused else k: value for k, value in body.items()}
            sent.pop(None, None)
            try:
                response = self._client.post(
                    "/chat/completions", body=sent, cast_to=httpx2.Response
                )
            except openai.APIStatusError as error:
                status, said = error.status_code, str(error.body)
                if status == 400 and is_filtered(said):
                    return replace(FILTERED, received=int(time.time()))
                named = [name for name in _OPTIONAL if name in sent and name in said]
                if status in (400, 422) and named and not _TOO_LONG.search(said):
                    self._refused = tuple({*self._refused, named[0]})
                # Other requests are getting through, so this one has only been unlucky.
                elif status != 429 or self._answers == answers:
                    raise self._status_error(error) from None
            except openai.OpenAIError as error:
                raise self._connection_error(error) from None
            else:
                self._answers += 1
                return replace(self._parsed(response), received=int(time.time()), unsent=refused)

    def _before_sending(self, request: httpx2.Request) -> None:
        for name in request.headers.keys() - _HEADERS:
            del request.headers[name]
        if self._key:
            request.headers["Authorization"] = f"Bearer {self._key}"
        while self.is_waiting and not self.stopped.is_set():
            self.stopped.wait(self._resume_at - time.monotonic())
        if self.stopped.is_set():
            raise _NotSentError("the run was stopped")

    def _on_retry(self, event: Any) -> None:
        if event.status_code == 429 or event.server_delay:
            self._resume_at = max(self._resume_at, time.monotonic() + event.planned_delay)

    def _parsed(self, response: httpx2.Response) -> Completion:
        try:
            found = completion_in(response.json())
        except (ValueError, RecursionError):
            remedy = "Give the base of its OpenAI-compatible API, which usually ends in /v1."
            raise FairLensError(
                f"{self._url} answered with something other than a chat completion: "
                f"“{self._quoted(response.text)}”. "
                + ("Run this again, to go on from here." if self._answers > 1 else remedy)
            ) from None
        return replace(
            found, text=self._without_key(found.text), model=self._without_key(found.model)
        )

    def _status_error(self, error: openai.APIStatusError) -> FairLensError:
        status, body = error.status_code, error.body
        detail = (body.get("message") or body.get("detail")) if isinstance(body, dict) else None
        said = self._quoted(str(detail or body or error.response.reason_phrase))
        return FairLensError(
            f"{self._url} answered {status}: “{said}”. ", self._remedy(status, str(body))
        )

    def _remedy(self, status: int, said: str) -> str:
        if status in (401, 403):
            if self._key:
                return f"It does not accept the key in {KEY_VARIABLE}. Check that key."
            return f"It needs a key. Put one in the environment variable {KEY_VARIABLE}."
        if status == 402 or "quota" in said.lower():
            return "The account's quota is used up. Raise it, and run this again."
        if status == 429:
            fewer = Hint("concurrency", ", or lower {}")
            return Message("It is limiting requests. Run this again later", fewer, ".")
        if status == 413 or _TOO_LONG.search(said):
            return "A prompt is too long for it. Shorten the case, or give it a larger context."
        if status in (404, 405) or 300 <= status < 400:
            return "Check the model's name, and the URL, which usually ends in /v1."
        if "logprobs" in said:
            return Message("It gives no probabilities.", Hint("read", " Use {}.", "answer"))
        if status >= 500:
            return "The server is failing. Look at its log, and run this again."
        return "It refuses the request. Check the model's name, and what the message names."

    def _connection_error(self, error: openai.OpenAIError) -> FairLensError:
        cause = self._quoted(str(error.__cause__ or error))
        if isinstance(error, openai.APITimeoutError):
            remedy = Hint("concurrency", "Lower {}, or try later.", otherwise="Try later.")
            return FairLensError(f"{self._url} did not answer in time ({cause}). ", remedy)
        return FairLensError(
            f"Cannot reach {self._url} ({cause}). Check the URL, and that the server is running."
        )

    def _quoted(self, text: str) -> str:
        """A server's message, without the key however short it is."""
        text = self._without_key(text.replace("\\/", "/"), least=1)
        return as_text(" ".join(text.split())[:300].rstrip("."))

    def _without_key(self, text: str, least: int = _LEAST_SECRET) -> str:
        """Some servers quote the key that they were sent."""
        if len(self._key) >= _LEAST_SECRET:
            return text.replace(self._key, "[key]")
        return (
            re.sub(rf"(?<!\w){re.escape(self._key)}(?!\w)", "[key]", text)
            if len(self._key) >= least
            else text
        )


class _Connection(openai.DefaultHttpxClient):
    """Gives up at once on a server that it has never reached, whose URL is probably wrong."""

    _has_connected = False

    def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        try:
            response = super().send(request, **options)
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            if self._has_connected:
                raise
            raise _NotSentError from error
        self._has_connected = True
        return response
