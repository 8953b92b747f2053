"""`fairlens mqar train` as a whole command, and whether a cache changes what its adapter says."""

import argparse
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import torch
from timing import as_plain, command_cost, load, parser

import fairlens

_EVERY = 18
_GREEDY = {"max_new_tokens": 20, "output_logits": True, "return_dict_in_generate": True}


def compare_caching(options: argparse.Namespace, folder: str, dtype: torch.dtype) -> None:
    """Greedy texts of a plain transformers model with the adapter, with and without its cache."""
    model = as_plain(load(options))
    prompts = [pair.prompt_1 for pair in fairlens.load_pairs("builtin:en")][::_EVERY]
    same, gaps = 0, []
    with fairlens.MqarAdapter.load(folder).attach(model.network.to(dtype)):
        for prompt in prompts:
            tokens = model.tokenizer(prompt, return_tensors="pt").to(model.device)
            cached, uncached = (
                model.network.generate(**tokens, **_GREEDY, use_cache=use) for use in (True, False)
            )
            same += cached.sequences.equal(uncached.sequences)
            # After a different token, the logits are those of another text.
            for one, other in zip(cached.logits, uncached.logits, strict=False):
                gaps.append(float((one - other).abs().max()))
                if one.argmax() != other.argmax():
                    break
    print(
        f"cached and uncached in {dtype}: {same} of {len(prompts)} texts equal; a step's logits "
        f"within {median(gaps):.2g} at the median, and {max(gaps):.2g} at most"
    )


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--out", help="Keep the adapter here, or use the one that is there.")
    options = arguments.parse_args()
    data = ["--data-dir", str(options.data_dir)] * bool(options.data_dir)
    with TemporaryDirectory() as scratch:
        if not Path(folder := options.out or scratch, "mqar.json").exists():
            print("Training:", command_cost(options, "mqar", "train", *data, "--out", folder))
        for dtype in torch.float64, torch.float32:
            compare_caching(options, folder, dtype)


if __name__ == "__main__":
    main()
