"""The Behaviour tab: decisions by group, and the tone of sampled text."""

from fairlens.dashboard.behaviour import decisions, responder, tone
from fairlens.dashboard.components.sections import Tab

TAB = Tab("behaviour", "Behaviour", [responder.section, decisions.section, tone.section])
