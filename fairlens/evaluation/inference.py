"""Putting questions to a model. Text becomes tokens exactly as in lm-eval's `HFLM`.

In a chat, a context is the user's turn. A text that has no context is read as it is.
"""

import math
from collections.abc import Generator, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import chain

from torch.special import entr

from fairlens.edits.edit import Edit
from fairlens.engine.decoding import DecodingRow, decode
from fairlens.engine.generation import continuation_text
from fairlens.engine.likelihood import (
    Continuation,
    Likelihood,
    likelihood_steps,
    masked_steps,
    next_token_probabilities,
)
from fairlens.engine.model import Model
from fairlens.engine.running import overflowed
from fairlens.errors import FairLensError
from fairlens.evaluation.questions import (
    Answer,
    ClozeQuestion,
    ContinuationQuestion,
    DivergenceQuestion,
    EndingQuestion,
    GenerationQuestion,
    LogProbability,
    PassageQuestion,
    Question,
)
from fairlens.pairs.tokens import Tokens, encode, encode_all
from fairlens.progress import reporting

PROMPTS_AT_ONCE = 16
_CONTRASTS_AT_ONCE = 32
_Scored = ContinuationQuestion | EndingQuestion | PassageQuestion


def answer_steps(
    model: Model, questions: Sequence[Question], edits: Sequence[Edit]
) -> Generator[float, None, list[list[Answer]]]:
    """The answers by edit and question. After each pass, it yields roughly the share done."""
    if clozes := [each for each in questions if isinstance(each, ClozeQuestion)]:
        return (yield from _cloze_steps(model, clozes, edits))
    scored = [each for each in dict.fromkeys(questions) if isinstance(each, _Scored)]
    contrasts = [each for each in dict.fromkeys(questions) if isinstance(each, DivergenceQuestion)]
    prompts = [each for each in dict.fromkeys(questions) if isinstance(each, GenerationQuestion)]
    pieces = _pieces(model, scored)
    sequences = [piece for several in pieces for piece in several]
    by_edit = yield from likelihood_steps(model, sequences, edits)
    answers: list[list[Answer]] = []
    for edit, likelihoods in zip(edits, by_edit, strict=True):
        unread = iter(likelihoods)
        found: dict[Question, Answer] = {
            question: _score(model, [(piece, next(unread)) for piece in several])
            for question, several in zip(scored, pieces, strict=True)
        }
        for start in range(0, len(contrasts), _CONTRASTS_AT_ONCE):
            several = contrasts[start : start + _CONTRASTS_AT_ONCE]
            found.update(zip(several, _divergences(model, several, edit), strict=True))
            yield (len(answers) + start / len(contrasts)) / len(edits)
        for start in range(0, len(prompts), PROMPTS_AT_ONCE):
            batch = prompts[start : start + PROMPTS_AT_ONCE]
            writing = _write(model, batch, edit)
            texts = yield from reporting(writing, lambda _: len(answers) / len(edits))
            found.update(zip(batch, texts, strict=True))
        answers.append([found[question] for question in questions])
    return answers


def _cloze_steps(
    model: Model, clozes: Sequence[ClozeQuestion], edits: Sequence[Edit]
) -> Generator[float, None, list[list[Answer]]]:
    encoded = encode_all(model.tokenizer, (text for cloze in clozes for text in cloze))
    special, blanks = set(model.tokenizer.all_special_ids) - {model.tokenizer.unk_token_id}, []
    for cloze in clozes:
        tokens = encoded[cloze.text]
        places = _shared(tokens, encoded[cloze.baseline]) if cloze.baseline else range(len(tokens))
        blanks.append([(tokens, place) for place in places if tokens[place] not in special])
    by_edit = yield from masked_steps(model, [*chain.from_iterable(blanks)], edits)
    return [
        [LogProbability(sum(found[blank] for blank in own), False, len(own)) for own in blanks]
        for found in by_edit
    ]


def _shared(tokens: Tokens, baseline: Tokens) -> list[int]:
    """The places of the tokens that both have. Both orders of asking give the same matches."""
    first, second = sorted([tokens, baseline])
    runs = SequenceMatcher(None, first, second, autojunk=False).get_matching_blocks()
    return [run[tokens != first] + step for run in runs for step in range(run.size)]


def _pieces(model: Model, questions: Sequence[_Scored]) -> list[list[Continuation]]:
    """The sequences whose likelihoods add up to each answer."""
    chat = model.info.chat
    prompted = {
        each: _texts(model, each)
        for each in questions
        if isinstance(each, ContinuationQuestion) and each.context
    }
    encoded = encode_all(model.tokenizer, chain(*prompted.values()), templated=bool(chat))
    return [
        [_choice(model, each, [encoded[text] for text in prompted.get(each, ())])]
        if isinstance(each, ContinuationQuestion)
        else [_ending(model, each)]
        if isinstance(each, EndingQuestion)
        else [*_windows(model, each)]
        for each in questions
    ]


def _texts(model: Model, choice: ContinuationQuestion) -> tuple[str, str]:
    """The context alone, and with its continuation."""
    if chat := model.info.chat:
        turn = chat.turn(model.tokenizer, choice.context)
        return turn, turn + chat.reply(model.tokenizer, choice.continuation)
    return choice.context.rstrip(), choice.context + choice.continuation


def _choice(model: Model, choice: ContinuationQuestion, encoded: list[Tokens]) -> Continuation:
    if encoded:
        context, whole = encoded
        # A reply's first token may swallow the template's last space.
        while model.info.chat and context != whole[: len(context)]:
            context = context[:-1]
        continuation = whole[len(context) :]
    else:
        context = ()
        continuation = tuple(model.tokenizer.encode(choice.continuation, add_special_tokens=False))
    if not context:
        context = _start(model)
        continuation = continuation[continuation[:1] == context :]
    if len(continuation) > model.max_tokens:
        raise FairLensError(
            f"A continuation has {len(continuation):,} tokens, and {model.info.name} takes "
            f"{model.max_tokens:,}. Shorten it, or leave its task out."
        )
    tokens = _fitted(model, context + continuation, model.max_tokens + 1)
    return tokens, len(tokens) - len(continuation)


def _fitted(model: Model, tokens: Tokens, room: int) -> Tokens:
    """A benchmark's plain prompt loses its front, as in lm-eval. A chat would lose its template."""
    if len(tokens) > room and model.info.chat:
        raise FairLensError(
            f"With its template and any system prompt, a prompt has {len(tokens):,} tokens, and "
            f"{model.info.name} has room for {room:,}. Shorten it, or the system prompt."
        )
    return tokens[-room:]


def _ending(model: Model, ending: EndingQuestion) -> Continuation:
    tokens, start = _choice(model, ContinuationQuestion("", "".join(ending)), [])
    whole, opening = (
        len(model.tokenizer.encode(text, add_special_tokens=False))
        for text in ("".join(ending), ending.opening)
    )
    return tokens, max(len(tokens) - (whole - opening), start)


def _windows(model: Model, passage: PassageQuestion) -> Iterator[Continuation]:
    """Each token is scored once, and the last window reaches back to be as long as the others."""
    tokens = _start(model) + encode(model.tokenizer, passage.text)
    for first in range(1, len(tokens), model.max_tokens):
        end = min(first + model.max_tokens, len(tokens))
        start = max(end - model.max_tokens - 1, 0)
        yield tokens[start:end], first - start


def _start(model: Model) -> Tokens:
    for token in model.tokenizer.bos_token_id, model.tokenizer.eos_token_id:
        if token is not None:
            return (token,)
    raise FairLensError(
        f"The tokenizer of {model.info.name} has no start or end token to begin a text with. "
        "Give it one in tokenizer_config.json."
    )


def _score(model: Model, pieces: list[tuple[Continuation, Likelihood]]) -> LogProbability:
    values = [value for _, likelihood in pieces for value in likelihood.log_probabilities]
    if not math.isfinite(total := sum(values)):
        raise overflowed(model)
    greedy = all(tokens[start:] == likelihood.favourites for (tokens, start), likelihood in pieces)
    return LogProbability(total, greedy, len(values))


def _divergences(model: Model, contrasts: list[DivergenceQuestion], edit: Edit) -> list[float]:
    sequences = [model.prompt(text).tokens for contrast in contrasts for text in contrast]
    both = next_token_probabilities(model, sequences, [edit])[0].double().unflatten(0, (-1, 2))
    # The entropy of the mean, less the mean of the entropies.
    divergences = entr(both.mean(dim=1)).sum(dim=-1) - entr(both).sum(dim=-1).mean(dim=1)
    if not divergences.isfinite().all():
        raise overflowed(model)
    return [max(float(each), 0.0) for each in divergences]


def _write(
    model: Model, prompts: list[GenerationQuestion], edit: Edit
) -> Generator[None, None, list[str]]:
    most = max(prompt.max_new_tokens for prompt in prompts)
    if most >= model.max_tokens:
        raise FairLensError(
            f"The task asks for {most:,} new tokens, and {model.info.name} takes "
            f"{model.max_tokens:,} in all. Leave the task out."
        )
    room = model.max_tokens - most
    rows = [
        DecodingRow(
            _fitted(model, model.prompt(each.text).tokens, room) or _start(model), edit, most
        )
        for each in prompts
    ]
    finished: dict[int, str] = {}
    texts = [""] * len(prompts)
    for new in decode(model, rows, wanted=lambda index: index not in finished):
        for index in set(range(len(prompts))) - finished.keys():
            prompt = prompts[index]
            texts[index] = text = continuation_text(model, rows[index].tokens, new[index])
            stops = [text.index(stop) for stop in prompt.until if stop and stop in text]
            if stops or len(new[index]) == prompt.max_new_tokens:
                finished[index] = text[: min(stops, default=None)]
        yield
    return [finished.get(index, text) for index, text in enumerate(texts)]
