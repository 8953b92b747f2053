"""The third step of a study: taking a value from each reply, or finding it unreadable.

A reader never guesses. docs/methods.md gives the rules.
"""
