"""The Neuron tab: one neuron or attention head up close."""

from fairlens.dashboard.components.sections import Tab
from fairlens.dashboard.neuron import activity, head, ranks

TAB = Tab("neuron", "Neuron", [ranks.section, activity.section, head.section])
