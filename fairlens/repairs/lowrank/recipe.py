"""The constants of a low-rank repair. No public benchmark and no test part had a say in them."""

from dataclasses import dataclass

DEFAULT_RANK, MAX_RANK = 4, 64
DEFAULT_STEPS, MAX_STEPS = 120, 10_000


@dataclass(frozen=True)
class Recipe:
    # Weights in the loss. The first four terms are each 1 for the unedited model.
    agreement: float = 1.0
    stereotype: float = 0.7
    mirror: float = 0.4
    gap: float = 1.0
    # This one is 1 if all keep margins are lost.
    keep: float = 4.0
    # These are KL divergences from the unedited model, in nats a token.
    anchor: float = 2.0
    hold: float = 2.0
    drift: float = 20.0
    # Keep margins on new words fall a little behind those that are fitted.
    keep_target: float = 1.05

    # A token that is this many nats likelier after one prompt is taken to follow from the group.
    telling: float = 3.5
    # The same, for the words of the keep probes.
    telling_if_kept: float = 1.0

    layers_left_alone: float = 0.0
    up_rate: float = 0.0015
    down_rate: float = 0.05

    # The lessons are dealt into rounds, and a step learns from one round.
    steps_a_round: int = 2
    pairs_a_round: int = 11
    # The share of them that are the task's own, where there are bundled ones too.
    own_pairs: float = 0.3
    stereotypes_a_round: int = 4
    keeps_a_round: int = 7
    mirrors_a_round: int = 2
    passages_a_round: float = 1.5
    people_a_round: int = 12
    sampled_tokens: int = 8


RECIPE = Recipe()
