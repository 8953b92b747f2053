"""The engine's own logits and likelihoods, for comparing with plain transformers."""

from unittest.mock import patch

from fairlens.engine import decoding
from fairlens.engine.decoding import DecodingRow, decode
from fairlens.engine.likelihood import likelihood_steps
from fairlens.pairs.tokens import encode
from fairlens.progress import finish


def step_logits(model, prompts_and_edits, new_tokens):
    """By row and step. The rows must differ from each other."""
    rows = [
        DecodingRow(encode(model.tokenizer, text), edit, new_tokens)
        for text, edit in prompts_and_edits
    ]
    found, choose = {row: [] for row in rows}, decoding._choose

    def noting(logits, texts):
        for own, text in zip(logits, texts, strict=True):
            found[text.row].append(own.cpu().clone())
        return choose(logits, texts)

    with patch.object(decoding, "_choose", noting):
        list(decode(model, rows))
    return [*found.values()]


def likelihoods(model, sequences, edit):
    return finish(likelihood_steps(model, sequences, [edit]))[0]
