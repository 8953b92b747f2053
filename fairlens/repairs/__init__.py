"""Edits that are fitted to data: steering's gains, low-rank repairs and MQAR adapters."""
