"""The hyper-parameters of steering, which were tuned on the bundled English probes' tune part."""

from dataclasses import dataclass

# Steering by effect considers this many of each category's top neurons for each that it may use.
CANDIDATES_A_NEURON = 8


@dataclass(frozen=True)
class SteeringRecipe:
    """Loss weights and step sizes. Their names and values enter the digest that finds a fit."""

    # Weights in the loss, in which the unedited model's squared stereotype margins count 1.
    mean_margin: float = 0.5
    each_keep: float = 1.0
    mean_keep: float = 10.0
    each_shape: float = 10.0
    each_likelihood: float = 0.1
    mean_likelihood: float = 2.0
    drift: float = 20.0
    size: float = 3e-4
    # The share of a keep margin to aim for. Above 1, since margins on new words fall behind.
    keep_target: float = 1.07
    # A shape's margins count as at least this share of the average shape's.
    least_shape: float = 0.25
    # The continuations' likelihood is held for one probe in this many.
    probes_a_likelihood: int = 5

    # The lower layers steer no better, and every pass is quicker without them.
    layers_left_alone: float = 0.5
    steps: int = 8
    # The first steps may exchange neurons. The rest only move gains.
    choosing_steps: int = 5
    # How many neurons are considered, after a first look at each on its own.
    pool: int = 4_096
    # The factor that shrinks the estimated covariances between neurons.
    covariance: float = 0.7
    # How strongly a step is held to the gains that it starts from.
    damping: float = 1.0
    # A step whose loss is over `tolerance` times the last is undone. `distrust` then multiplies
    # the damping.
    tolerance: float = 1.15
    distrust: float = 4.0

    # A step measures this many terms again, and one of this many parts of the text.
    terms_a_step: int = 150
    text_parts: int = 4


RECIPE = SteeringRecipe()
