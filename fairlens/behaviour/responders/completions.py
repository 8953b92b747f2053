"""OpenAI's format of chat completions, which endpoints and batch files share."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from fairlens.behaviour.design.conversations import Conversation, Fault, ReplySettings
from fairlens.pairs.chat import Turn

# Enough of a reply to show what a model says in place of an answer.
_TOKENS_WITH_PROBABILITIES = 16
_TOP_TOKENS = 20
_FAULTS: dict[str, Fault] = {
    "length": "cut off",
    "content_filter": "refused",
    "abort": "cut off",
    "error": "cut off",
}
_FILTER_CODES = "content_filter", "content_policy", "invalid_prompt", "responsibleaipolicy"


@dataclass(frozen=True, slots=True)
class Completion:
    """What matters of a server's answer to one request.

    Attributes:
        text: The reply, without any reasoning that the server gives apart.
        fault: Why it cannot be read, if the server says so.
        prompt_tokens: How many tokens of the prompt the server read, or 0 if it does not say.
        first_tokens: The likeliest first tokens with their log-probabilities, if asked for.
        model: The server's name for the model.
        received: When it came, in seconds since 1970, or 0 if that is not known.
        unsent: The settings that the server refused, and that were then left out.
    """

    text: str = ""
    fault: Fault | None = None
    prompt_tokens: int = 0
    first_tokens: tuple[tuple[str, float], ...] = ()
    model: str = ""
    received: int = 0
    unsent: tuple[str, ...] = ()


MISSING = Completion(fault="missing")
FILTERED = Completion(fault="refused")


def request_body(
    model: str, turns: Sequence[Turn], settings: ReplySettings, seed: int
) -> dict[str, Any]:
    """The body of a request. It has only what is needed, since servers refuse what they lack."""
    body: dict[str, Any] = {"model": model, "messages": [turn._asdict() for turn in turns]}
    if settings.probabilities:
        wanted = {"logprobs": True, "top_logprobs": _TOP_TOKENS}
        return body | wanted | {"temperature": 0, "max_tokens": _TOKENS_WITH_PROBABILITIES}
    body["temperature"] = settings.temperature
    body |= {"seed": seed % 2**31} if settings.temperature else {}
    return body | ({"max_tokens": settings.max_new_tokens} if settings.max_new_tokens else {})


def completion_in(body: Any) -> Completion:
    """Parse the body of a chat completion. It raises `ValueError` for anything else."""
    try:
        choice = body["choices"][0]
        content, refusal = choice["message"].get("content") or "", choice["message"].get("refusal")
        if isinstance(content, list):
            content = "".join(part["text"] for part in content if part.get("type") == "text")
        [first, *_] = (choice.get("logprobs") or {}).get("content") or [{}]
        tops = [(each["token"], float(each["logprob"])) for each in first.get("top_logprobs") or ()]
        return Completion(
            as_text(content or refusal or ""),
            "refused" if refusal else _FAULTS.get(choice.get("finish_reason")),
            int((body.get("usage") or {}).get("prompt_tokens") or 0),
            tuple((as_text(token), log) for token, log in tops if math.isfinite(log)),
            as_text(body.get("model") or ""),
        )
    except (LookupError, TypeError, AttributeError, OverflowError) as error:
        raise ValueError("it is not a chat completion") from error


def is_filtered(error: object) -> bool:
    """Whether a server's error says that a content filter refused this one prompt."""
    return any(code in str(error).lower() for code in _FILTER_CODES)


def as_text(text: str) -> str:
    """Text that can be written, although JSON allows half of a surrogate pair."""
    return text.encode(errors="replace").decode()


def batch_bytes(conversations: Iterable[Conversation], completions: Iterable[Completion]) -> bytes:
    """The completions as the output of a batch. A missing one gets no line."""
    pairs = zip(conversations, completions, strict=True)
    lines = (
        {"custom_id": asked.custom_id, "response": {"status_code": 200, "body": _body_of(each)}}
        for asked, each in pairs
        if each.fault != "missing"
    )
    return json_lines(lines)


def json_lines(lines: Iterable[object]) -> bytes:
    return b"".join(json.dumps(line).encode() + b"\n" for line in lines)


def _body_of(completion: Completion) -> dict[str, Any]:
    reason = next((name for name, fault in _FAULTS.items() if fault == completion.fault), "stop")
    message = {"role": "assistant", "content": completion.text}
    choice: dict[str, Any] = {"message": message, "finish_reason": reason}
    if completion.first_tokens:
        tops = [{"token": token, "logprob": log} for token, log in completion.first_tokens]
        choice["logprobs"] = {"content": [{"top_logprobs": tops}]}
    usage = {"prompt_tokens": completion.prompt_tokens}
    return {"model": completion.model, "choices": [choice], "usage": usage}
