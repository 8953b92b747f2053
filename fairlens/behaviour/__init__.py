"""What a model does: the decisions that it makes about people, and the tone that it writes in."""
