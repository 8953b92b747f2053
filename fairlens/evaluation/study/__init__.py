"""MQAR measured as its paper measures it, beside its ablations and linear erasure."""
