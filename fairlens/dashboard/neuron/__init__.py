"""The Neuron tab: one neuron or attention head up close."""

from fairlens.dashboard.components.sections import Tab
from fairlens.dashboard.neuron import activity, card, head, ranks

TAB = Tab("neuron", "Neuron", [ranks.section, activity.section, card.section, head.section])
