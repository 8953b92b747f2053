"""Edits that are fitted, rather than chosen from a ranking."""
