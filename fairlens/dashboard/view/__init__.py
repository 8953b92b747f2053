"""What follows from a workspace: its pairs, scores, edit and requests, and their results.

Tabs do not import each other, so whatever two of them need is here.
"""
