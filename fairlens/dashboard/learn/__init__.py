"""The Learn tab, and the bar that keeps a lesson's question in view on the other tabs."""

from fairlens.dashboard.components.sections import Tab
from fairlens.dashboard.learn import panels

TAB = Tab("learn", "Learn", [panels.section])
BAR = panels.bar
