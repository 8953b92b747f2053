"""The constants of a low-rank repair. They were chosen on the bundled English tune part."""

from dataclasses import dataclass

DEFAULT_RANK, MAX_RANK = 4, 64
DEFAULT_STEPS, MAX_STEPS = 50, 2_000


@dataclass(frozen=True)
class Recipe:
    # Weights in the loss. The first four terms are each 1 for the unedited model.
    agreement: float = 4.0
    stereotype: float = 1.2
    mirror: float = 0.8
    gap: float = 1.0
    # This one is 1 if all keep margins are lost.
    keep: float = 5.0
    # Of the squared change in the log-probability of a probe's continuations, or a case's answers.
    level: float = 0.5
    # Of the squared change in a case's mean log-odds.
    merit: float = 4.0
    # These are KL divergences from the unedited model, in nats a token.
    anchor: float = 2.0
    hold: float = 2.0
    drift: float = 40.0
    # Keep margins on new words fall a little behind those that are fitted.
    keep_target: float = 1.07

    # A token that is this many nats likelier after one prompt is taken to follow from the group.
    telling: float = 4.0
    # The same, for the words of the keep probes.
    telling_if_kept: float = 1.0

    rate: float = 0.004

    # What each step learns from.
    pairs_a_step: int = 11
    # The share of them that are the task's own, where there are bundled ones too.
    own_pairs: float = 0.2
    stereotypes_a_step: int = 4
    # A bundled keep probe then comes once. Those that recur are learnt by heart, and others fade.
    keeps_a_step: int = 5
    mirrors_a_step: int = 2
    passages_a_step: float = 1.5
    cases_a_step: int = 2
    people_a_case: int = 6
    sampled_tokens: int = 8


RECIPE = Recipe()
