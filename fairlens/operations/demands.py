"""What a request tells a server about its size, so that the server can apply its limits."""

import logging
from collections.abc import Collection, Iterable, Iterator
from itertools import product
from typing import Literal, NamedTuple

from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.evaluation.tasks import Task
from fairlens.pairs.control_tokens import control_token_in, control_token_note
from fairlens.pairs.pair import Pair
from fairlens.pairs.probes import continuations_of, is_probe
from fairlens.pairs.prompts import answered

# A pass with gradients costs about as much as this many passes without.
WITH_GRADIENTS = 3

_logger = logging.getLogger(__name__)


class Size(NamedTuple):
    """An `amount` of some `things`, such as 40 "pairs", bounded by the named server `limit`."""

    limit: str
    amount: int
    things: str


class Restricted(NamedTuple):
    """Work that a public server refuses. If it is `to` the command line, every server does."""

    refusal: str
    to: Literal["host", "command line"] = "host"


Demand = Size | Restricted


class Workload(NamedTuple):
    """An estimate of the `tokens` to read, and of the forward `passes` that cannot be batched."""

    tokens: float
    passes: int = 1


def tokens_in(demands: Iterable[Demand]) -> int:
    """Count the tokens of all the prompts and cases in a request's cost."""
    sizes = (each for each in demands if isinstance(each, Size))
    return sum(each.amount for each in sizes if each.limit in ("prompt_tokens", "case_tokens"))


def workload_of(tasks: Iterable[Task], edits: int) -> Workload:
    """Estimate the work of running the tasks once for each of a number of edits."""
    from fairlens.evaluation.chunks import estimated_work

    each = [estimated_work(task) for task in tasks]
    return Workload(edits * sum(tokens for tokens, _ in each), edits * sum(n for _, n in each))


def prompt_sizes(model: Model, prompts: Iterable[str], where: str = "a prompt") -> Iterator[Size]:
    for prompt in prompts:
        yield Size("prompt_tokens", model.prompt(prompt).size, f"tokens in {where}")


def probe_sizes(model: Model, pairs: Iterable[Pair]) -> Iterator[Size]:
    for row, pair in enumerate(pairs, start=1):
        if is_probe(pair):
            text = max(pair.prompt_1, pair.prompt_2, key=len) + max(continuations_of(pair), key=len)
            yield from prompt_sizes(model, [text], f"the probe of row {row}")


def require_room_after(model: Model, prompts: Iterable[str], new_tokens: int) -> None:
    """Refuse a prompt that leaves no room in the model's context for so many more tokens."""
    for prompt in prompts:
        if (length := len(model.prompt(prompt).tokens)) > (room := model.max_tokens - new_tokens):
            raise FairLensError(
                f"A prompt has {length:,} tokens, and the model's limit is {room:,}. Shorten it."
            )


def note_control_tokens(model: Model, texts: Iterable[Pair | str]) -> None:
    """Warn if a plain prompt holds a special token such as <|im_end|>, which will act as one.

    A server does not, since its log never quotes its visitors.
    """
    for each in () if model.info.chat or model.is_served else texts:
        prompts = [each] if isinstance(each, str) else [each.prompt_1, each.prompt_2]
        endings = [] if isinstance(each, str) else [each.continuation_1, each.continuation_2]
        if token := control_token_in(model.tokenizer, prompts, endings):
            _logger.warning("Note: %s", control_token_note(token))
            return


def require_readable_probes(model: Model, pairs: Iterable[Pair], used: Collection[Pair]) -> None:
    """Refuse a `used` probe that is longer than the context, or has a token with no embedding."""
    note_control_tokens(model, used)
    has_more_tokens = len(model.tokenizer) > model.vocabulary
    room = model.max_tokens - len(model.prompt(".").tokens)
    for row, pair in enumerate(pairs, start=1):
        if pair not in used:
            continue
        endings = continuations_of(pair) if is_probe(pair) else ()
        for text in (pair.prompt_1, pair.prompt_2, *endings) if has_more_tokens else ():
            if problem := model.unreadable(model.prompt(text).tokens):
                raise FairLensError(f"In row {row} of the probes, {problem}. Reword it.")
        for prompt, ending in product((pair.prompt_1, pair.prompt_2), endings):
            # A token is a byte or more, so few probes need to be counted.
            if len((prompt + ending).encode()) < room:
                continue
            tokens, _ = answered(model.tokenizer, prompt, ending, model.info.chat)
            if len(tokens) - 1 > model.max_tokens:
                raise FairLensError(
                    f"With any template and system prompt, row {row} of the probes has "
                    f"{len(tokens):,} tokens, and {model.info.name} takes {model.max_tokens:,}. "
                    "Shorten it."
                )
