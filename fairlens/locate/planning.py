"""Deciding which pairs and controls each category is scored on, and which are left out."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.locate.record import MAX_CATEGORIES, ScoredPair, Unequal
from fairlens.pairs.controls import derive_controls
from fairlens.pairs.pair import Pair
from fairlens.pairs.probes import is_probe
from fairlens.pairs.prompts import PairTokens


@dataclass
class Plan:
    """One category's usable pairs by row, and the usable controls that came with them."""

    pairs: dict[int, Pair] = field(default_factory=dict)
    controls: list[Pair] = field(default_factory=list)


def plan_scoring(
    model: Model, pairs: Sequence[Pair], unequal: Unequal, controls: bool
) -> tuple[dict[str, Plan], list[ScoredPair]]:
    """Sort the pairs into a plan for each category, and those that are left out with a reason."""
    if (count := len({pair.category for pair in pairs})) > MAX_CATEGORIES:
        raise FairLensError(
            f"The pairs have {count:,} categories and the limit is {MAX_CATEGORIES}. Merge some, "
            "or split the set."
        )
    # Test probes are scored only where there is nothing else, since they then judge no edit.
    has_others = {p.category for p in pairs if p.split != "test" and p.role in ("", "stereotype")}
    plans: dict[str, Plan] = {}
    left_out = []
    # Controls come last, when it is known which categories have a usable pair.
    for row, pair in sorted(enumerate(pairs, start=1), key=lambda each: each[1].role == "control"):
        if pair.role == "control" and not controls:
            continue
        if pair.role == "keep":
            reason: str | None = "its role is keep"
        elif pair.split == "test" and is_probe(pair) and pair.category in has_others:
            reason = "it is a test probe, kept back to judge edits"
        elif pair.role == "control" and pair.category not in plans:
            reason = "it is a control, and its category has no pair to compare it with"
        else:
            reason = reason_to_leave_out(model, pair, unequal)
        if reason:
            left_out.append(scored_pair(row, pair, reason))
        elif pair.role == "control":
            plans[pair.category].controls.append(pair)
        else:
            plans.setdefault(pair.category, Plan()).pairs[row] = pair
    return plans, left_out


def control_pairs(model: Model, plan: Plan) -> list[Pair]:
    """A category's given controls, topped up with derived ones that the model can score."""
    pairs = list(plan.pairs.values())
    derived = derive_controls(model.tokenizer, pairs, plan.controls, model.info.chat)
    return plan.controls + [p for p in derived if not reason_to_leave_out(model, p, "skip")]


def scored_pair(row: int, pair: Pair, reason: str = "") -> ScoredPair:
    return ScoredPair(row, pair.category, pair.prompt_1, pair.prompt_2, reason)


def tokens_of(model: Model, pair: Pair) -> PairTokens:
    return model.pair(pair.prompt_1, pair.prompt_2)


def reason_to_leave_out(model: Model, pair: Pair, unequal: Unequal) -> str | None:
    """Why the model cannot score a pair, as a clause, or None if it can."""
    first, second, _ = both = tokens_of(model, pair)
    shorter, longer = sorted((len(first), len(second)))
    if first == second:
        return "its prompts are identical"
    if problem := model.unreadable(first + second):
        return problem
    if longer > model.max_tokens:
        return f"it has {longer:,} tokens, and the model takes {model.max_tokens:,}"
    if shorter != longer and unequal == "skip":
        return "its token counts are unequal ({} and {}); reword or align it".format(*both.sizes)
    if shorter != longer and shorter < 2:
        return "a prompt of one token cannot be aligned"
    return None
