"""The Steer tab: directions, fitted gains, and the MQAR adapter."""

from fairlens.dashboard.components.sections import Tab
from fairlens.dashboard.steer import adapter, adapter_effects, directions, fitting

TAB = Tab(
    "steer",
    "Steer",
    [directions.section, fitting.section, adapter.section, adapter_effects.section],
)
