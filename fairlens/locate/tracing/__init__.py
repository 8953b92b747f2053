"""Finding the neurons and heads that cause a gap between a pair's prompts, by patching them.

`locate.effects` defines the terms, and docs/methods.md gives the method.
"""
