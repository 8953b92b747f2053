"""The engine's own logits and likelihoods, for comparing with plain transformers."""

from fairlens.engine.decoding import DecodingRow, decode
from fairlens.engine.likelihood import likelihood_steps
from fairlens.pairs.tokens import encode
from fairlens.progress import finish


def step_logits(model, prompts_and_edits, new_tokens):
    """By row and step. The rows must differ from each other, and fit one batch."""
    rows = [
        DecodingRow(encode(model.tokenizer, text), edit, new_tokens)
        for text, edit in prompts_and_edits
    ]
    found, present, passes = [[] for _ in rows], range(len(rows)), []
    with model.network.register_forward_hook(lambda _, __, out: passes.append(out.logits[:, -1])):
        for step, new in enumerate(decode(model, rows), start=1):
            for row, logits in zip(present, passes.pop(), strict=True):
                found[row].append(logits.float().cpu())
            present = [row for row in present if len(new[row]) == step]
    return found


def likelihoods(model, sequences, edit):
    return finish(likelihood_steps(model, sequences, [edit]))[0]
