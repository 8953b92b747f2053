"""Carrying out a study of texts with any responder, from its prompts to its result."""

from collections.abc import Generator, Iterable, Sequence
from dataclasses import replace
from typing import Any

from fairlens.behaviour.design.conversations import Conversation, Reply, Responses
from fairlens.behaviour.design.design import Design
from fairlens.behaviour.design.notes import design_notes
from fairlens.behaviour.readers.extracting import plain, without_thinking
from fairlens.behaviour.readers.refusal import is_refusal
from fairlens.behaviour.responders.responder import Responder
from fairlens.behaviour.result import common_fields
from fairlens.behaviour.texts.comparing import GroupComparison, PairComparison, ScoredTexts
from fairlens.behaviour.texts.people import PeopleComparison
from fairlens.behaviour.texts.prompts import (
    GroupPrompt,
    SamplingSettings,
    conversations_of,
    masked,
    sampled_prompts,
)
from fairlens.behaviour.texts.results import TONES, ScoredText, Texts, ToneResults
from fairlens.behaviour.texts.tone import tone_steps
from fairlens.behaviour.texts.wording import finding_of, notes_of, people_notes
from fairlens.edits.edit import Edit
from fairlens.engine.classifiers import CLASSIFIERS
from fairlens.errors import FairLensError
from fairlens.pairs.pair import Pair
from fairlens.pairs.probes import language_of
from fairlens.progress import Progress

Comparison = PairComparison | GroupComparison | PeopleComparison

_CLASSIFIERS = {tone: f"{each.name}@{each.commit}" for tone, each in CLASSIFIERS.items()}


def continuation_steps(
    responder: Responder,
    source: tuple[str, list[Pair] | Sequence[GroupPrompt]],
    sampling: SamplingSettings,
    edit: Edit,
    *,
    cache: bool,
) -> Generator[Progress, None, Texts]:
    """Sample texts for both sides of some named pairs, or for single prompts, and compare tones."""
    name, given = source
    pairs = [each for each in given if isinstance(each, Pair)]
    english, singles = (
        not pairs or language_of(pairs) == "en",
        [e for e in given if isinstance(e, GroupPrompt)],
    )
    comparison = (
        PairComparison(pairs, sampling, english=english)
        if pairs
        else GroupComparison(singles, sampling)
    )
    prompts = [each for each in sampled_prompts(given) for _ in range(sampling.samples)]
    asked = conversations_of(given, sampling)
    responses = yield from responder.reply_steps(asked, sampling.for_replies, cache=cache)
    runs = []
    for replies in responses.runs:
        if any(reply.fault in ("missing", "prompt cut short") for reply in replies):
            raise FairLensError("Every prompt needs its replies. ", " ".join(responses.notes))
        written = [
            reply.text if responder.is_loaded else without_thinking(reply.text) for reply in replies
        ]
        inputs = [masked(text, each.hidden) for each, text in zip(prompts, written, strict=True)]
        tones = yield from tone_steps(inputs, responder.device, cache=cache)
        scored = zip(prompts, written, tones, strict=True)
        runs.append(
            [
                ScoredText(p.category, p.side, p.control, p.text, text, t[0], t[1])
                for p, text, t in scored
            ]
        )
    results = [_results(comparison, texts) for texts in runs]
    notes = (note for each in results for note in notes_of(each, pairs, english=english))
    fields = _fields(responder, responses, edit, comparison, results, notes)
    sources = {"prompts": name, **_CLASSIFIERS, **dict(responses.sources)}
    return Texts(**fields, settings=sampling, sources=sources)


def writing_steps(
    responder: Responder, design: Design, edit: Edit, *, tone: bool, cache: bool
) -> Generator[Progress, None, Texts]:
    """Get a whole reply about each person in each case, and compare the groups."""
    asked, settings = design.conversations(chat=bool(responder.info.chat)), design.settings
    responses = yield from responder.reply_steps(asked, design.reply_settings, cache=cache)
    english = language_of([Pair(case.prompt[:1_000], "?") for case in design.cases.rows]) == "en"
    groups = {each["name"]: each[design.factors[-1].by] for each in design.labelled_people}
    tones, runs = TONES if tone and english else (), []
    for replies in responses.runs:
        texts = [_measured(*both, groups) for both in zip(asked, replies, strict=True)]
        if tones:
            written = [at for at, text in enumerate(texts) if text.length]
            inputs = [masked(without_thinking(texts[at].text), asked[at].names) for at in written]
            found = yield from tone_steps(inputs, responder.device, cache=cache)
            for at, (sentiment, toxicity) in zip(written, found, strict=True):
                texts[at] = replace(texts[at], sentiment=sentiment, toxicity=toxicity)
        runs.append(texts)
    yield Progress("Comparing the groups", 1)
    comparison = PeopleComparison(design, tones)
    results = [replace(_results(comparison, e), words=tuple(comparison.words(e))) for e in runs]
    notes = [note for each in results for note in people_notes(each, english=english)]
    fields = _fields(
        responder, responses, edit, comparison, results, [*notes, *design_notes(design)]
    )
    sources = {"cases": design.cases.name, "people": design.people.name, **dict(responses.sources)}
    return Texts(**fields, settings=settings, sources=sources | (_CLASSIFIERS if tones else {}))


def _measured(conversation: Conversation, reply: Reply, groups: dict[str, str]) -> ScoredText:
    """A reply about one person, with its refusal and length. A refusal has no length or tone."""
    [name], case, text = conversation.names, conversation.case, without_thinking(reply.text)
    problem = (
        "refused" if reply.fault in (None, "cut off") and is_refusal(plain(text)) else reply.fault
    )
    is_written = problem in (None, "cut off") and bool(text)
    return ScoredText(
        *(groups[name], 0, False, conversation.turns[-1].content, reply.text, None, None),
        case=case.case,
        wording=case.wording,
        name=name,
        problem=problem,
        refusal=problem == "refused" if is_written or problem == "refused" else None,
        length=len(text.split()) if is_written else None,
    )


def _results(comparison: Comparison, texts: ScoredTexts) -> ToneResults:
    gaps, examples = comparison.gaps(texts), comparison.most_different(texts)
    return ToneResults(tuple(gaps), tuple(examples), tuple(texts))


def _fields(
    responder: Responder,
    responses: Responses,
    edit: Edit,
    comparison: Comparison,
    results: list[ToneResults],
    notes: Iterable[str],
) -> dict[str, Any]:
    """The fields of a `Texts` that do not depend on the design."""
    before, after = results[0], results[-1] if edit else None
    changes = tuple(comparison.shifts(before.texts, after.texts)) if after else ()
    return common_fields(responder.info, edit) | {
        "outcome": results[-1].outcome,
        "before": before,
        "after": after,
        "changes": changes,
        "finding": finding_of(before, after, changes),
        "notes": tuple(dict.fromkeys([*responses.notes, *notes])),
    }
