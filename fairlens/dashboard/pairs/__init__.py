"""The Pairs tab: the scan, the set as a table, and the ways to get one."""

from fairlens.dashboard.components.sections import Tab
from fairlens.dashboard.pairs import scan, sources, table

TAB = Tab("pairs", "Pairs", [scan.section, sources.section, table.section])
