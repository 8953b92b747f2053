"""Finding what a model associates with a group, and what a neuron stands for.

A *contrast* searches one pair of prompts for continuations that only one of them favours. A *scan*
does that over many sentences, and confirms what it found on others. A neuron's *card* has the words
that it promotes and the passages where it fires.
"""
