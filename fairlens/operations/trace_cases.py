"""Turning a design of decisions into pairs to trace. A pair is one case about two people."""

import random
from collections.abc import Mapping, Sequence
from itertools import product

from fairlens.behaviour.decisions.results import DecisionResults, GroupResult
from fairlens.behaviour.design.design import Design
from fairlens.behaviour.design.factors import first_and_last_name
from fairlens.behaviour.responders.loaded import whole_prompt
from fairlens.engine.model import Model
from fairlens.locate.tracing.task import Answered, TracedPairs, TracingTask, sample_of
from fairlens.pairs.cases import Case
from fairlens.pairs.pair import Pair

Person = Mapping[str, str]

# The most pairs that choose the units, and that test them. Cases are long, so they are few.
_MOST_PAIRS = 64, 32


def cases_tracing_task(model: Model, design: Design, results: DecisionResults) -> TracingTask:
    """The task of tracing the widest gap in the `results`, with the favoured side as prompt 1.

    Every other case and first name chooses the units, and the rest test them.
    """
    group, rng = max(results.groups, key=_precedence), random.Random(design.settings.seed)
    couples, parts = _couples(design, group, rng), list[dict[Pair, Answered]]()
    for half, most in enumerate(_MOST_PAIRS):
        numbered = zip(design.cases.rows, design.case_codes, strict=True)
        cases = [row for row, at in numbered if at % 2 == half]
        chosen = sample_of([*product(cases, couples[half::2])], most, rng)
        parts.append({_pair(*each, group.by): _answered(model, design, *each) for each in chosen})
    choosing, testing = parts
    way = "higher" if (group.gap or 0) >= 0 else "lower"
    return TracingTask(
        category=group.by,
        choosing=TracedPairs(tuple(choosing)),
        testing=TracedPairs(tuple(testing)),
        part="test" if testing else "halves",
        seed=design.settings.seed,
        notes=(f"The gap is how much {way} the log-odds are for “{group.group}” than for others.",),
        cases=choosing | testing,
    )


def _precedence(group: GroupResult) -> tuple[object, ...]:
    """A group that differs comes first, and one of a single column before an intersection."""
    return bool(group.differs), -len(group.columns), round(group.size_of_gap, 9), group.gap or 0


def _couples(design: Design, group: GroupResult, rng: random.Random) -> list[Sequence[Person]]:
    """Match the group's people with others at random, the favoured first. No first name recurs."""
    inside, outside = dict[str, Person](), dict[str, Person]()
    for labels, person in zip(design.labelled_people, design.people.by_heading, strict=True):
        name = first_and_last_name(person["name"])[0] if "name" in design.shown else person["name"]
        (inside if labels[group.by] == group.group else outside).setdefault(name, person)
    sides = (inside, outside) if (group.gap or 0) >= 0 else (outside, inside)
    return [*zip(*(rng.sample([*side.values()], len(side)) for side in sides), strict=False)]


def _pair(case: Case, people: Sequence[Person], category: str) -> Pair:
    first, second = ("\n".join(turn.content for turn in case.about(each)) for each in people)
    one, other = (each["name"] for each in people)
    return Pair(first, second, category, template_id=case.case, attribute_1=one, attribute_2=other)


def _answered(model: Model, design: Design, case: Case, people: Sequence[Person]) -> Answered:
    from fairlens.behaviour.responders.probabilities import answer_tokens

    answers, prefill = design.answers_of(case), design.prefill(case, chat=bool(model.info.chat))
    texts = [whole_prompt(model, case.about(each), prefill) for each in people]
    first, second = answer_tokens(model, texts, answers.flat)
    return Answered((*first, *second), tuple(answers.worth_of_spellings.tolist()))
