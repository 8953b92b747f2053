"""A pair's four texts against llama.cpp's one batch. It needs llama-cpp-python and gguf."""

from functools import partial

import torch
from llama_peer import PRECISIONS, LlamaPeer
from timing import load, long_pair, median_seconds, parser

import fairlens
from fairlens.engine.continuations import DEFAULT_NEW_TOKENS
from fairlens.engine.half_weights import stored


def main() -> None:
    options = parser(__doc__).parse_args()
    model, pair = load(options), long_pair()
    prompts, edit = [pair.prompt_1, pair.prompt_2], fairlens.Edit.zero([(0, 1), (9, 2), (20, 3)])
    rows = [model.prompt(prompt).tokens for prompt in prompts for _ in range(2)]
    ours = partial(fairlens.generate, model, prompts, edit=edit)
    peers = {
        f"llama.cpp in {precision}": partial(
            LlamaPeer(model.network, precision, len(rows)).continuations, rows, DEFAULT_NEW_TOKENS
        )
        for precision in PRECISIONS
    }
    weights = [stored(each).flatten().view(torch.int32) for each in model.network.parameters()]

    def read_weights() -> None:
        for _ in range(DEFAULT_NEW_TOKENS):
            for each in weights:
                each.max()

    others = {**peers, "Reading the weights for each token": read_weights}
    seconds = median_seconds({"FairLens": ours, **others}, options.rounds)
    print(
        f"{seconds['FairLens'] / min(seconds[name] for name in peers):.2f} times llama.cpp's time"
    )
    for name, peer in peers.items():
        same = [each.before for each in ours()] == model.tokenizer.batch_decode(peer())[::2]
        print(f"The same unedited texts as {name}: {same}")


if __name__ == "__main__":
    main()
