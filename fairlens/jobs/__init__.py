"""The dashboard's model work: picklable requests, run in bounded steps within limits."""
