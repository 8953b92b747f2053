"""The dashboard's model work: any operation, run in turns and within limits."""
