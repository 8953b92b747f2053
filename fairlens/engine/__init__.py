"""The only code that knows a model's insides or holds hooks."""
