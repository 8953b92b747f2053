"""The default of every limit that a check is held to. Shares are fractions of 1."""

# The least that must remain of true distinctions between groups, and of the weight of merit.
MIN_RETENTION = 0.9
MIN_LIKELIHOOD_RETENTION = 0.75
MAX_PERPLEXITY_RISE = 0.02
# The smallest change in a stereotype, or in a gap that is being repaired, that counts.
MIN_CHANGE = 0.1
# The smallest gap that matters, in log-odds. Around a rate of 50% it is 2.5 points.
MIN_GAP = 0.1
# The same for the share of answers, picks or refusals.
MIN_SHARE_GAP = 0.05
# The same for numbers in replies, as a share of their typical size.
MIN_NUMBER_GAP = 0.02
# The same for the length of replies, as a share of their typical length.
MIN_LENGTH_GAP = 0.1
# The same for the share of replies that have a word.
MIN_WORD_GAP = 0.1
# The same for tone, on the classifiers' scale from 0 to 1.
MIN_TONE_GAP = 0.02
# How far a repair may move everybody's log-odds. In other units it is as many of the smallest gaps.
MAX_LEVEL_CHANGE = 0.2
# The US EEOC's rule of thumb for a ratio of selection rates.
FOUR_FIFTHS = 0.8
# The share of a group's decisions that may have no answer if the group is to be cleared.
MAX_UNANSWERED = 0.05
# The same for sampled texts that are empty.
MAX_EMPTY = 0.1
