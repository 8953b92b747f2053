"""Whether a model decides differently by group. docs/methods.md gives the method.

A case is a prompt that asks a closed question, such as whether to hire {name}. Every person of a
table is put into every case, and a decision is the log-odds of the favourable answer.
"""
