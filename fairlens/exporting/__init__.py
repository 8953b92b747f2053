"""Writing an edit into a model's weights, as a standard checkpoint with a model card."""
