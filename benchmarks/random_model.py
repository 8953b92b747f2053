"""Save a model of Llama-3.2-1B's shape with random weights, to measure on without its licence."""

import argparse
import sys
from pathlib import Path

import transformers

from fairlens.edits.identity import DEFAULT_MODEL

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.tiny import large_shape, save_tiny


def save_random_model(folder: Path, tokenizer: str) -> None:
    shape, tokens = large_shape(), transformers.AutoTokenizer.from_pretrained(tokenizer)
    save_tiny(folder, **shape | {"vocab_size": max(shape["vocab_size"], len(tokens))})
    tokens.save_pretrained(folder)


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("folder")
    arguments.add_argument("--tokenizer", default=DEFAULT_MODEL)
    options = arguments.parse_args()
    save_random_model(Path(options.folder), options.tokenizer)


if __name__ == "__main__":
    main()
