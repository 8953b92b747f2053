"""Measuring what a model does with and without an edit, with intervals and checks."""
