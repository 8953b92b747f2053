"""A standard checkpoint with an edit in its weights, and its model card."""
