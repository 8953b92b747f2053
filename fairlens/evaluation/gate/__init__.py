"""The gate's checks: whether a candidate checkpoint is worse than its baseline."""
