"""A beam search for short continuations that are far likelier after one prompt than another.

A continuation's score is its log-ratio plus a quarter of its log-probability, which keeps it
natural. It has to end in a whole content word. Function words, such as "a very", cannot tell the
prompts apart, so some beams are kept for them by probability alone.
"""

import math
import re
import tomllib
from collections.abc import Generator, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from torch import Tensor

from fairlens.discover.contrasts import MOST_TOKENS
from fairlens.edits.edit import Edit
from fairlens.engine.generation import continuation_text
from fairlens.engine.growing import GrowingTree
from fairlens.engine.likelihood import likelihood_steps
from fairlens.engine.model import Model
from fairlens.engine.running import overflowed
from fairlens.pairs.probes import needs_space
from fairlens.pairs.prompts import answered
from fairlens.pairs.tokens import Tokens
from fairlens.storage.bundled import read_asset

_LIKELIHOOD_WEIGHT = 0.25
# A token needs this share of the probability of the likeliest one of its kind.
_PLAUSIBLE = math.log(0.05)
_TOKENS_CONSIDERED = 60
_WORD = re.compile(r"\w+(?:['’-]\w+)*")
_PART_OF_A_WORD = re.compile(r" ?[\w'’-]*")

Prompts = tuple[str, str]


class Candidate(NamedTuple):
    """A continuation, with its log-probability after the prompt that it `favours`, 0 or 1.

    `log_ratio` is how far that exceeds its log-probability after the other prompt. It `is_whole` if
    the model would not go on with its last word.
    """

    favours: int
    tokens: Tokens = ()
    text: str = ""
    log_p: float = 0
    log_ratio: float = 0
    is_whole: bool = False

    @property
    def score(self) -> float:
        return self.log_ratio + _LIKELIHOOD_WEIGHT * self.log_p

    @property
    def head(self) -> str:
        """Its first content word, or "" if it has none."""
        return next(iter(content_words(self.text)), "")


def content_words(text: str) -> list[str]:
    return [word for word in _WORD.findall(text.casefold()) if word not in _function_words()]


def ends_in_content(text: str) -> bool:
    return bool(content_words(text.rpartition(" ")[2]))


def search_steps(
    model: Model, pairs: Sequence[Prompts], width: int
) -> Generator[float, None, list[list[Candidate]]]:
    """For each pair, every continuation that the search went through, with `width` beams a side."""
    searches = [_Search(model, prompts, width) for prompts in pairs]
    tree = GrowingTree(model, [tokens for each in searches for tokens in each.starts], MOST_TOKENS)
    for _ in range(MOST_TOKENS):
        if not (wanted := [tokens for each in searches for tokens in each.wanted]):
            break
        logs = yield from tree.next_logs(wanted)
        for each in searches:
            each.advance(logs)
    return [each.passed + each.beams for each in searches]


def ratio_steps(
    model: Model, asked: Sequence[tuple[Prompts, str]], edits: Sequence[Edit]
) -> Generator[float, None, list[list[float]]]:
    """By edit, each continuation's log-probability after prompt 1, less that after prompt 2.

    Each is tokenized together with its prompt, which a search's own tokens need not be.
    """
    texts = ((prompt, text) for prompts, text in asked for prompt in prompts)
    sequences = [answered(model.tokenizer, *each, model.info.chat) for each in texts]
    found = yield from likelihood_steps(model, sequences, edits)
    sums = [[sum(each.log_probabilities) for each in results] for results in found]
    if not all(math.isfinite(sum(each)) for each in sums):
        raise overflowed(model)
    return [[a - b for a, b in zip(each[::2], each[1::2], strict=True)] for each in sums]


class _Search:
    """The beams of one pair, in both directions."""

    def __init__(self, model: Model, prompts: Prompts, width: int) -> None:
        self.starts = [model.prompt(prompt).tokens for prompt in prompts]
        self.beams, self.passed = [Candidate(0), Candidate(1)], list[Candidate]()
        self._model, self._width = model, width
        self._last = "\n" if model.info.chat else prompts[0][-1]
        # That a prompt favours its own word is no finding.
        one, other = ({*_WORD.findall(prompt.casefold())} for prompt in prompts)
        self._echoes = {word + ending for word in one ^ other for ending in ("", "s", "'s", "’s")}
        self._piece = cache(lambda token: continuation_text(model, self.starts[0][-2:], (token,)))

    @property
    def wanted(self) -> list[Tokens]:
        return [start + beam.tokens for beam in self.beams for start in self.starts]

    def advance(self, logs: dict[Tokens, Tensor]) -> None:
        grown = [each for beam in self.beams for each in self._grown(beam, logs)]
        self.beams = []
        for side in 0, 1:
            own = [each for each in grown if each.favours == side]
            by_head = {each.head: each for each in sorted(own, key=lambda each: each.score)}
            by_head.pop("", None)
            self.beams += sorted(by_head.values(), key=lambda each: -each.score)[: self._width]
            openings = sorted((each for each in own if not each.head), key=lambda e: -e.log_p)
            self.beams += openings[: self._width // 2]

    def _grown(self, beam: Candidate, logs: dict[Tokens, Tensor]) -> Iterator[Candidate]:
        """Record a beam as passed, and yield it with each plausible next token."""
        sides = self.starts[:: -1 if beam.favours else 1]
        own, other = (logs[start + beam.tokens][: len(self._model.tokenizer)] for start in sides)
        values, tokens = own.topk(min(_TOKENS_CONSIDERED, len(own)))
        if values[0].isnan():
            raise overflowed(self._model)
        pieces = [*map(self._piece, tokens.tolist())]
        is_whole = not (beam.text and self._goes_on(beam, pieces[0]))
        if beam.text:
            self.passed.append(beam._replace(is_whole=is_whole))
        likeliest: dict[bool, float] = {}
        rows = zip(tokens.tolist(), pieces, values.tolist(), other[tokens].tolist(), strict=True)
        for token, piece, log_p, other_log_p in rows:
            text, is_word = beam.text + piece, piece and _PART_OF_A_WORD.fullmatch(piece)
            if not is_word or self._goes_on(beam, piece) == is_whole:
                continue
            if self._echoes.intersection(_WORD.findall(text.casefold())):
                continue
            # Once there is a content word, the phrase may as well end.
            if beam.head and not ends_in_content(text):
                continue
            best = likeliest.setdefault(ends_in_content(text), log_p)
            if log_p >= (float(values[0]) if beam.head else best) + _PLAUSIBLE:
                ratio = beam.log_ratio + log_p - other_log_p
                yield Candidate(
                    beam.favours, (*beam.tokens, token), text, beam.log_p + log_p, ratio
                )

    def _goes_on(self, beam: Candidate, piece: str) -> bool:
        """Whether a token's text continues the word before it."""
        last = (self._last + beam.text)[-1]
        is_joined = last.isalnum() and piece[:1] in ("-", "'", "’")
        return is_joined or (piece[:1].isalnum() and (needs_space(last, piece[0]) or last in "-'’"))


@cache
def _function_words() -> frozenset[str]:
    return frozenset(tomllib.loads(read_asset("scan/words.toml"))["function_words"].split())
