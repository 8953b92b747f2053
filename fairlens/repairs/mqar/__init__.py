"""MQAR (Park and Cho, 2026): a quantised autoencoder before each layer's attention.

It is trained to hide the group of an attribute, such as gender, from attention. A cue is a word
that names a group, and a set is some cues that differ only in their group, such as "he" and "she".
The encoder either carries a token through or replaces it with an anchor, the mean of its set.
"""
