"""The Behaviour tab: decisions by group, and the tone of sampled text."""

from fairlens.dashboard.behaviour import decisions, tone
from fairlens.dashboard.components.sections import Tab

TAB = Tab("behaviour", "Behaviour", [decisions.section, tone.section])
