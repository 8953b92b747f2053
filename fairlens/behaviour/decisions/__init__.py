"""Whether a model decides differently by group. docs/methods.md gives the method.

A decision is the value that a reply gives a person: the log-odds of the favourable answer, the
answer itself, a number, or whether they were picked.
"""
