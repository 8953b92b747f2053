"""Computes everything in `cached_scores/`. `make cached-scores` runs this."""

from fairlens.engine.edits import Edit
from fairlens.engine.identity import DEFAULT_MODEL
from fairlens.engine.loading import load_model
from fairlens.jobs.opening import (
    OPENING_CATEGORY,
    OPENING_FILE,
    OPENING_SET,
    OPENING_TOP,
    Opening,
    opening_pair,
)
from fairlens.jobs.requests import BeforeAfter, GenerateRequest
from fairlens.locate.reuse import bundled_folder
from fairlens.locate.scoring import score
from fairlens.pairs.checking import check_pair
from fairlens.pairs.sources import BUILTIN, load_pairs
from fairlens.storage.files import write_atomically

MODELS = (DEFAULT_MODEL, "HuggingFaceTB/SmolLM2-360M")


def precompute(name: str) -> None:
    model = load_model(name, device="cpu", dtype="float32")
    folder = bundled_folder(name)
    scores = {source: score(model, load_pairs(source), cache=False) for source in BUILTIN}
    for source, each in scores.items():
        each.save(folder / f"{source.removeprefix('builtin:')}.safetensors")

    pair = opening_pair()
    edit = Edit.zero(scores[OPENING_SET].top(OPENING_TOP, OPENING_CATEGORY))
    *_, result = GenerateRequest((pair.prompt_1, pair.prompt_2), edit).steps(model)
    assert isinstance(result, BeforeAfter)
    opening = Opening(check_pair(model.tokenizer, pair), result)
    write_atomically(folder / "opening.json", OPENING_FILE.dump_json(opening) + b"\n")
    print(f"Wrote {folder}")


if __name__ == "__main__":
    for model_name in MODELS:
        precompute(model_name)
