"""Steering: gains on a few neurons, fitted to lower the stereotype margins of probes."""
