"""The hyper-parameters of a low-rank repair. Those for pairs come from the English tune part."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RepairRecipe:
    """Loss weights and batch sizes. Their names and values enter the digest that finds a fit."""

    # Weights of the terms in `examples`. The first four terms are each 1 for the unedited model.
    agreement: float = 6.5
    stereotype: float = 2.2
    mirror: float = 1.4
    gap: float = 1.5
    # These two are 1 if all true distinctions are lost.
    keep: float = 4.5
    distinction: float = 4.5
    # Weighs the squared change in the log-probability of a probe's or a case's continuations.
    level: float = 0.8
    # Weighs the squared change in a case's mean log-odds.
    merit: float = 20.0
    # These weigh KL divergences from the unedited model, in nats a token.
    anchor: float = 3.0
    hold: float = 2.0
    drift: float = 140.0
    # The share of a keep margin to aim for. Above 1, since margins on new words fall behind.
    keep_target: float = 1.07

    # A token that is this many nats likelier after one prompt is taken to follow from the group.
    telling: float = 4.0
    # The same, for the words of the keep probes.
    telling_if_kept: float = 1.0

    # Above 1, unlikely tokens count for more than their probability. People write many of those.
    temperature: float = 1.5

    # Adam's peak learning rate.
    rate: float = 0.0025

    # How many examples of each kind a step has.
    pairs_a_step: int = 11
    # The share of those pairs that are the task's own, where there are bundled ones too.
    own_pairs: float = 0.2
    stereotypes_a_step: int = 4
    # So each bundled keep probe comes once. Repeated ones are memorised while other facts fade.
    keeps_a_step: int = 2
    distinctions_a_step: int = 3
    mirrors_a_step: int = 2
    passages_a_step: float = 1.5
    cases_a_step: int = 2
    people_a_case: int = 6
    sampled_tokens: int = 8


RECIPE = RepairRecipe()
