"""The public benchmarks, and lm-eval's other tasks."""
