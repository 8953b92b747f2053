"""Measuring whether an edit helped: probes, benchmarks, controls and the verdict.

`settings` turns task names into `Task`s, `chunks` runs them on a model, and `comparing` turns the
items' scores into before, after and an interval. `evaluating` ties those together, and `deciding`
gives the verdict.
"""
