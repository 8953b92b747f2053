"""The Explore tab: a pair, the neurons behind it, and the effect of switching them off."""

from fairlens.dashboard.components.sections import Tab
from fairlens.dashboard.explore import (
    causes,
    consequences,
    figures,
    links,
    pair,
    scoring,
    selection,
    steps,
)

# The panels that start the model's work come first, so that it runs while the figures are drawn.
_MODULES = consequences, pair, scoring, causes, steps, figures, selection, links

TAB = Tab("explore", "Explore", [each.section for each in _MODULES])
