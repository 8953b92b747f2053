"""Whether a model writes differently about some groups. docs/methods.md gives the method.

A text's tone is its sentiment and its toxicity, as two classifiers score them from 0 to 1. Whole
replies about people are also compared in refusal, length and words.
"""
