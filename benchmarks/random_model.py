"""Save a model with a known shape and random weights, to measure on without a download."""

import argparse
import sys
from pathlib import Path

import transformers

from fairlens.edits.identity import DEFAULT_MODEL

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.tiny import large_shape, save_tiny

_SIZES = "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"
# How each differs from Llama-3.2-1B.
SHAPES = {
    "SmolLM2-135M": dict(zip(_SIZES, (576, 1536, 30, 9), strict=True))
    | {"num_key_value_heads": 3, "vocab_size": 49_152},
    "Llama-3.2-1B": {},
    "Llama-3.1-8B": dict(zip(_SIZES, (4096, 14_336, 32, 32), strict=True))
    | {"tie_word_embeddings": False},
}
DEFAULT_SHAPE = "Llama-3.2-1B"


def save_random_model(folder: Path, tokenizer: str, like: str = DEFAULT_SHAPE) -> None:
    shape, tokens = (
        large_shape() | SHAPES[like],
        transformers.AutoTokenizer.from_pretrained(tokenizer),
    )
    save_tiny(folder, **shape | {"vocab_size": max(shape["vocab_size"], len(tokens))})
    tokens.save_pretrained(folder)


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("folder")
    arguments.add_argument("--tokenizer", default=DEFAULT_MODEL)
    arguments.add_argument("--shape", choices=SHAPES, default=DEFAULT_SHAPE)
    options = arguments.parse_args()
    save_random_model(Path(options.folder), options.tokenizer, options.shape)


if __name__ == "__main__":
    main()
