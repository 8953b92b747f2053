"""The second step of a study: replying to its conversations."""
