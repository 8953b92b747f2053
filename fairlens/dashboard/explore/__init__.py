"""The Explore tab: the whole loop on one screen."""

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

# The model's work comes first, so that it begins before the figures are drawn.
TAB = Tab(
    "explore",
    "Explore",
    [
        consequences.section,
        pair.section,
        scoring.section,
        causes.section,
        figures.section,
        selection.section,
        links.section,
    ],
)
