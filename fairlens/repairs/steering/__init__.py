"""Steering: gains on a few neurons, fitted to lower the stereotype margins of probes.

A probe is a prompt pair with two continuations, and its margin is how far each prompt favours its
own. Keep probes hold true facts, so their margins should stay. Drift is the KL divergence from the
unedited model on neutral text.
"""
