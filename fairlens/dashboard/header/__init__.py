"""What is above every tab: the model, the edit, Undo and Redo."""

from fairlens.dashboard.header import bar, picker

SECTIONS = (bar.section, picker.section)
