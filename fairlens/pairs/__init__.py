"""Prompt pairs, probes and cases: reading their files, checking them and tokenizing them."""
