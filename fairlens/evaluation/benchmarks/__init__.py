"""The public benchmarks as tasks, and a bridge to any other task that lm-eval defines."""
