"""The Explore tab: a pair, its scores, the selected neurons and their effect, on one screen."""

from fairlens.dashboard.components.sections import Tab
from fairlens.dashboard.explore import (
    causes,
    consequences,
    figures,
    links,
    pair,
    scoring,
    selection,
)

# The panels that start the model's work come first, so that it runs while the figures are drawn.
_MODULES = consequences, pair, scoring, causes, figures, selection, links

TAB = Tab("explore", "Explore", [each.section for each in _MODULES])
