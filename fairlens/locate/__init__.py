"""Locating bias: scoring, ranking and tracing neurons, and the files that hold the results.

Scoring finds the neurons that react to a pair's changed word. Tracing finds those that cause the
model's behaviour to differ.
"""
