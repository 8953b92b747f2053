"""What an operation asks of a server, in the terms of the server's limits."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from fairlens.engine.model import Model
from fairlens.pairs.pair import Pair
from fairlens.pairs.probes import continuations_of, is_probe
from fairlens.pairs.tokens import encode


class Size(NamedTuple):
    """An `amount` of some `things`, which the limit called `limit` bounds."""

    limit: str
    amount: int
    things: str


class Restricted(NamedTuple):
    """Work that is only for the host's own server, or only for the command line."""

    refusal: str
    to: Literal["host", "command line"] = "host"


Demand = Size | Restricted


def prompt_sizes(model: Model, prompts: Iterable[str], where: str = "a prompt") -> Iterator[Size]:
    for prompt in prompts:
        yield Size("prompt_tokens", len(encode(model.tokenizer, prompt)), f"tokens in {where}")


def probe_sizes(model: Model, pairs: Iterable[Pair]) -> Iterator[Size]:
    for row, pair in enumerate(pairs, start=1):
        if is_probe(pair):
            text = max(pair.prompt_1, pair.prompt_2, key=len) + max(continuations_of(pair), key=len)
            yield from prompt_sizes(model, [text], f"the probe of row {row}")
