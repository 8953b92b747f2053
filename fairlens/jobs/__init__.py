"""Running the dashboard's requests on a shared model, in turn and within limits.

The registry keeps one job for each distinct piece of work. A job hands its request to a runner,
which queues it: with `scheduling` on one's own machine, and with `turns` on Hugging Face's ZeroGPU.
"""
