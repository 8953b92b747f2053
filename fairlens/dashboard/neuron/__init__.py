"""The Neuron tab: one neuron up close."""

from fairlens.dashboard.components.sections import Tab
from fairlens.dashboard.neuron import activity, ranks

TAB = Tab("neuron", "Neuron", [ranks.section, activity.section])
