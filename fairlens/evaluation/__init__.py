"""Whether an edit helped: benchmarks, probes, intervals, controls and the verdict."""
