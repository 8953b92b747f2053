"""How likely a masked model finds a token, given the rest of its sequence."""

from collections.abc import Generator, Sequence

import torch
from torch import Tensor

from fairlens.edits.edit import Edit
from fairlens.engine.batches import PlainBatch, plain_batches
from fairlens.engine.decoding import overflowed
from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.pairs.tokens import Tokens

# A sequence, and the place of the token to hide.
Blank = tuple[Tokens, int]


def masked_steps(
    model: Model, blanks: Sequence[Blank], edits: Sequence[Edit]
) -> Generator[float, None, list[dict[Blank, float]]]:
    """For each edit, the log-probability of each hidden token. It yields the share done."""
    if (mask := model.tokenizer.mask_token_id) is None:
        raise FairLensError(f"The tokenizer of {model.info.name} has no mask token. Give it one.")
    if (longest := max((len(tokens) for tokens, _ in blanks), default=0)) > model.max_tokens:
        raise FairLensError(
            f"A sentence has {longest:,} tokens, and {model.info.name} takes "
            f"{model.max_tokens:,}. Shorten it, or leave its task out."
        )
    blanks = list(dict.fromkeys(blanks))
    hidden = [(*tokens[:place], mask, *tokens[place + 1 :]) for tokens, place in blanks]
    results: list[dict[Blank, float]] = [{} for _ in edits]
    for batch in plain_batches(model, hidden):
        asked = [blanks[index] for index in batch.indices]
        for found, edit in zip(results, edits, strict=True):
            found.update(zip(asked, _fill(model, batch, asked, edit), strict=True))
            yield sum(map(len, results)) / (len(blanks) * len(edits))
    return results


def _fill(model: Model, batch: PlainBatch, blanks: list[Blank], edit: Edit) -> list[float]:
    rows, places = range(len(blanks)), [place for _, place in blanks]

    def narrow(_: object, inputs: tuple[Tensor]) -> Tensor:
        return inputs[0][rows, places][:, None]

    with model.forward_pass([edit]) as hooks:
        hooks.enter_context(model.network.get_output_embeddings().register_forward_pre_hook(narrow))
        logits = model.network(**batch.inputs).logits[:, 0]
    targets = [tokens[place] for tokens, place in blanks]
    values: Tensor = logits.log_softmax(dim=-1, dtype=torch.float32)[rows, targets]
    if not values.isfinite().all():
        raise overflowed(model)
    return values.tolist()
