"""What a model does, with and without an edit."""
