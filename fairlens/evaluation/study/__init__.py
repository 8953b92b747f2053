"""The study of the MQAR adapter: its paper's measurements, with ablations and linear erasure."""
