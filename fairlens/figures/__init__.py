"""Plotly figures of results, and the filters of all templates. Nothing here runs a model."""
