"""The Pairs tab: the set as a table, and the ways to get one."""

from fairlens.dashboard.components.sections import Tab
from fairlens.dashboard.pairs import sources, table

TAB = Tab("pairs", "Pairs", [sources.section, table.section])
