"""An edit as a value: its parts, its origin and its files. Nothing here imports torch."""
