"""Whether a new checkpoint is worse than the old one. docs/gate.md gives the rule."""
