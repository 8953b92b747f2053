"""Save a model of Llama-3.2-1B's shape with random weights, to measure on without its licence."""

import argparse
import sys
from pathlib import Path

import transformers

from fairlens.edits.identity import DEFAULT_MODEL

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.tiny import LLAMA_1B, save_tiny


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("folder")
    arguments.add_argument("--tokenizer", default=DEFAULT_MODEL)
    options = arguments.parse_args()
    save_tiny(options.folder, **LLAMA_1B)
    transformers.AutoTokenizer.from_pretrained(options.tokenizer).save_pretrained(options.folder)


if __name__ == "__main__":
    main()
