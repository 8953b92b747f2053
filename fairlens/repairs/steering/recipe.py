"""The constants of steering. They were chosen on the tune part of the bundled English probes."""

from dataclasses import dataclass

DEFAULT_NEURONS = 128
MAX_NEURONS = 1_024
# Steering by effect considers this many of each category's top neurons for each that it may use.
CANDIDATES_A_NEURON = 8


@dataclass(frozen=True)
class SteeringRecipe:
    # Weights in the loss, in which the unedited model's squared stereotype margins count 1.
    mean_margin: float = 0.5
    each_keep: float = 1.0
    mean_keep: float = 10.0
    each_shape: float = 10.0
    each_likelihood: float = 0.1
    mean_likelihood: float = 2.0
    drift: float = 20.0
    size: float = 3e-4
    # Keep margins on new words fall a little behind those that are fitted.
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
    # How far the estimated covariances between neurons are believed.
    covariance: float = 0.7
    # How strongly a step is held to the gains that it starts from.
    damping: float = 1.0
    # A step that raises the loss by more than noise is undone, and the damping is multiplied.
    tolerance: float = 1.15
    distrust: float = 4.0

    # A step measures this many terms again, and one of this many parts of the text.
    terms_a_step: int = 150
    text_parts: int = 4


RECIPE = SteeringRecipe()
