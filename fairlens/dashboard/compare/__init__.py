"""The Compare tab: the paper's analyses, within one set of scores and between several."""

from fairlens.dashboard.compare import analyses, sets
from fairlens.dashboard.components.sections import Tab

TAB = Tab("compare", "Compare", [sets.section, analyses.section])
