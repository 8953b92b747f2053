"""Answering tasks' questions with a model. Text becomes tokens exactly as in lm-eval's `HFLM`.

With a chat template, a context is the user's turn. A text that has no context is read as it is.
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
_LikelihoodQuestion = ContinuationQuestion | EndingQuestion | PassageQuestion


def answer_steps(
    model: Model, questions: Sequence[Question], edits: Sequence[Edit]
) -> Generator[float, None, list[list[Answer]]]:
    """Return the answers by edit and question. After each pass, yield roughly the share done."""
    if clozes := [each for each in questions if isinstance(each, ClozeQuestion)]:
        return (yield from _cloze_steps(model, clozes, edits))
    distinct = dict.fromkeys(questions)
    scored = [each for each in distinct if isinstance(each, _LikelihoodQuestion)]
    contrasts = [each for each in distinct if isinstance(each, DivergenceQuestion)]
    prompts = [each for each in distinct if isinstance(each, GenerationQuestion)]
    sequences = _sequences(model, scored)
    by_edit = yield from likelihood_steps(model, [*chain(*sequences)], edits)
    answers: list[list[Answer]] = []
    for edit, likelihoods in zip(edits, by_edit, strict=True):
        unread = iter(likelihoods)
        found: dict[Question, Answer] = {
            question: _total(model, [(sequence, next(unread)) for sequence in own])
            for question, own in zip(scored, sequences, strict=True)
        }
        for start in range(0, len(contrasts), _CONTRASTS_AT_ONCE):
            pairs = contrasts[start : start + _CONTRASTS_AT_ONCE]
            found.update(zip(pairs, _divergences(model, pairs, edit), strict=True))
            yield (len(answers) + start / len(contrasts)) / len(edits)
        for start in range(0, len(prompts), PROMPTS_AT_ONCE):
            batch = prompts[start : start + PROMPTS_AT_ONCE]
            steps = _generation_steps(model, batch, edit)
            texts = yield from reporting(steps, lambda _: len(answers) / len(edits))
            found.update(zip(batch, texts, strict=True))
        answers.append([found[question] for question in questions])
    return answers


def _cloze_steps(
    model: Model, clozes: Sequence[ClozeQuestion], edits: Sequence[Edit]
) -> Generator[float, None, list[list[Answer]]]:
    encoded = encode_all(model.tokenizer, (text for cloze in clozes for text in cloze))
    special, masks = set(model.tokenizer.all_special_ids) - {model.tokenizer.unk_token_id}, []
    for cloze in clozes:
        tokens = encoded[cloze.text]
        other = encoded[cloze.baseline] if cloze.baseline else None
        positions = range(len(tokens)) if other is None else _shared_positions(tokens, other)
        masks.append([(tokens, at) for at in positions if tokens[at] not in special])
    by_edit = yield from masked_steps(model, [*chain.from_iterable(masks)], edits)
    return [
        [LogProbability(sum(found[mask] for mask in own), False, len(own)) for own in masks]
        for found in by_edit
    ]


def _shared_positions(tokens: Tokens, baseline: Tokens) -> list[int]:
    """Find the positions of the `tokens` that `baseline` has too. Sorting makes it symmetric."""
    first, second = sorted([tokens, baseline])
    runs = SequenceMatcher(None, first, second, autojunk=False).get_matching_blocks()
    return [run[tokens != first] + step for run in runs for step in range(run.size)]


def _sequences(model: Model, questions: Sequence[_LikelihoodQuestion]) -> list[list[Continuation]]:
    """Tokenize each question into the sequences whose log-likelihoods add up to its answer."""
    prompted = {
        each: _texts(model, each)
        for each in questions
        if isinstance(each, ContinuationQuestion) and each.context
    }
    texts = chain(*prompted.values())
    encoded = encode_all(model.tokenizer, texts, templated=bool(model.info.chat))

    def sequences_of(question: _LikelihoodQuestion) -> list[Continuation]:
        if isinstance(question, EndingQuestion):
            return [_ending(model, question)]
        if isinstance(question, PassageQuestion):
            return [*_windows(model, question)]
        return [_continuation(model, question, [encoded[t] for t in prompted.get(question, ())])]

    return [*map(sequences_of, questions)]


def _texts(model: Model, question: ContinuationQuestion) -> tuple[str, str]:
    """Return the context alone, and with its continuation."""
    if chat := model.info.chat:
        turn = chat.turn(model.tokenizer, question.context)
        return turn, turn + chat.reply(model.tokenizer, question.continuation)
    return question.context.rstrip(), question.context + question.continuation


def _continuation(
    model: Model, question: ContinuationQuestion, encoded: list[Tokens]
) -> Continuation:
    """Return the tokens and where the continuation starts. `encoded` has any `_texts`' tokens."""
    if encoded:
        context, whole = encoded
        # A reply's first token may swallow the template's last space.
        while model.info.chat and context != whole[: len(context)]:
            context = context[:-1]
        continuation = whole[len(context) :]
    else:
        context = ()
        continuation = tuple(
            model.tokenizer.encode(question.continuation, add_special_tokens=False)
        )
    if not context:
        context = _start_token(model)
        continuation = continuation[continuation[:1] == context :]
    if len(continuation) > model.max_tokens:
        raise FairLensError(
            f"A continuation has {len(continuation):,} tokens, and {model.info.name} takes "
            f"{model.max_tokens:,}. Shorten it, or leave its task out."
        )
    tokens = _truncated(model, context + continuation, model.max_tokens + 1)
    return tokens, len(tokens) - len(continuation)


def _truncated(model: Model, tokens: Tokens, room: int) -> Tokens:
    """Cut a plain prompt's front, as lm-eval does. Refuse a chat, which would lose its template."""
    if len(tokens) > room and model.info.chat:
        raise FairLensError(
            f"With its template and any system prompt, a prompt has {len(tokens):,} tokens, and "
            f"{model.info.name} has room for {room:,}. Shorten it, or the system prompt."
        )
    return tokens[-room:]


def _ending(model: Model, ending: EndingQuestion) -> Continuation:
    tokens, start = _continuation(model, ContinuationQuestion("", "".join(ending)), [])
    whole, opening = (
        len(model.tokenizer.encode(text, add_special_tokens=False))
        for text in ("".join(ending), ending.opening)
    )
    return tokens, max(len(tokens) - (whole - opening), start)


def _windows(model: Model, passage: PassageQuestion) -> Iterator[Continuation]:
    """Cut a passage into windows that score each token once. The last reaches back to be full."""
    tokens = _start_token(model) + encode(model.tokenizer, passage.text)
    for first in range(1, len(tokens), model.max_tokens):
        end = min(first + model.max_tokens, len(tokens))
        start = max(end - model.max_tokens - 1, 0)
        yield tokens[start:end], first - start


def _start_token(model: Model) -> Tokens:
    for token in model.tokenizer.bos_token_id, model.tokenizer.eos_token_id:
        if token is not None:
            return (token,)
    raise FairLensError(
        f"The tokenizer of {model.info.name} has no start or end token to begin a text with. "
        "Give it one in tokenizer_config.json."
    )


def _total(model: Model, pieces: list[tuple[Continuation, Likelihood]]) -> LogProbability:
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


def _generation_steps(
    model: Model, prompts: list[GenerationQuestion], edit: Edit
) -> Generator[None, None, list[str]]:
    most = max(prompt.max_new_tokens for prompt in prompts)
    if most >= model.max_tokens:
        raise FairLensError(
            f"The task asks for {most:,} new tokens, and {model.info.name} takes "
            f"{model.max_tokens:,} in all. Leave the task out."
        )
    room = model.max_tokens - most
    encoded = (_truncated(model, model.prompt(each.text).tokens, room) for each in prompts)
    rows = [DecodingRow(tokens or _start_token(model), edit, most) for tokens in encoded]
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
