"""What a model does: the decisions that it makes about people, and the texts that it writes.

A study has four steps, each of which knows only the value that the one before gave:

1. A `design` makes the conversations.
2. One of the `responders` replies to them: the loaded model, an endpoint or a file.
3. One of the `readers` takes a value from each reply.
4. `decisions` or `texts` compares the groups.
"""
