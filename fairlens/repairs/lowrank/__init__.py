"""The low-rank repair: a LoRA, fitted so that swapping groups does not change the model's output.

`task` splits the data, `training_set` turns it into `examples`, and `fitting` trains the LoRA.
For cases, `decisions` solves for it instead. A probe is a prompt pair with two
continuations, and its margin is how far each prompt favours its own. Stereotype probes should lose
their margin. Keep probes hold true facts, and should not.
"""
