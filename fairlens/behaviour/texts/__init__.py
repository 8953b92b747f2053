"""Whether a model writes in another tone about some groups. docs/methods.md gives the method.

A text's tone is its sentiment and its toxicity, as two classifiers score them from 0 to 1.
"""
