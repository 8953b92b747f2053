"""The only code that knows a model's insides or holds hooks.

Start at `loading`, which makes a `Model`, and at `running`, whose `run` makes every forward pass
apart from those of `decoding`.
"""
