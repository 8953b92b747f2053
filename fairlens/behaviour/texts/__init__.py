"""The tone of sampled text. docs/behaviour.md gives the method."""
