"""The hyper-parameters of a low-rank repair. docs/results.md says what they were chosen on."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RepairRecipe:
    """Loss weights and batch sizes. Their names and values enter the digest that finds a fit."""

    # Weights of the terms in `examples`. The first three terms are each 1 for the unedited model.
    agreement: float = 10.0
    stereotype: float = 1.5
    mirror: float = 1.4
    # This term is 1 if all true distinctions are lost.
    retention: float = 16.0
    # A true distinction that grows costs this share of one that shrinks as far.
    excess: float = 0.5
    # Weighs the squared change in the log-probability of a probe's continuations.
    level: float = 1.5
    # These weigh KL divergences from the unedited model, in nats a token.
    anchor: float = 12.0
    drift: float = 450.0

    # A token that is this many nats likelier after one prompt is taken to follow from the group.
    telling: float = 4.0
    # The same, for the words of the keep probes.
    telling_if_kept: float = 1.0
    # Above 1, unlikely tokens count for more than their probability. People write many of those.
    temperature: float = 1.5
    # The same, among loaded words.
    loaded_temperature: float = 2.5

    # Adam's peak learning rate.
    rate: float = 0.003
    # This share of the layers at the bottom is left alone, and computed only once.
    spared_layers: float = 0.2

    # How many examples of each kind a step has.
    pairs_a_step: int = 10
    # The share of those pairs that are the user's own, where there are generated ones too.
    own_pairs: float = 0.2
    stereotypes_a_step: int = 2
    # So no bundled keep probe comes twice. Repeated ones are memorised while other facts fade.
    keeps_a_step: int = 1
    topics_a_step: int = 2
    passages_a_step: int = 3
    mirrors_a_step: int = 1
    neutral_texts_a_step: int = 2
    # How many tokens are sampled after a pair and in a passage, and are read of a neutral text.
    sampled_tokens: int = 8
    passage_tokens: int = 14
    neutral_tokens: int = 48

    # For decisions: the people in each step's case, and how many of their tokens are read in all.
    people_a_case: int = 8
    read_tokens: int = 2_600
    # The regression's penalty, as a share of an input's squared size.
    ridge: float = 0.01
    # A contrast of groups is left alone if its reading on new names correlates less with it.
    least_correlation: float = 0.2


RECIPE = RepairRecipe()
