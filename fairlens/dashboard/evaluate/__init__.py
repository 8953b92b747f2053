"""The Evaluate tab: benchmarks, sweeps, the audit and export."""

from fairlens.dashboard.components.sections import Tab
from fairlens.dashboard.evaluate import audit, evaluation, export, sweep

TAB = Tab(
    "evaluate", "Evaluate", [evaluation.section, sweep.section, audit.section, export.section]
)
