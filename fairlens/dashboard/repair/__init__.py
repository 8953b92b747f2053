"""The Repair tab: the methods side by side, and then the details of each."""

from fairlens.dashboard.components.sections import Tab
from fairlens.dashboard.repair import (
    adapter,
    adapter_effects,
    comparison,
    directions,
    fitting,
    lowrank,
    verdicts,
)

_MODULES = comparison, verdicts, lowrank, fitting, directions, adapter, adapter_effects

TAB = Tab("repair", "Repair", [each.section for each in _MODULES])
