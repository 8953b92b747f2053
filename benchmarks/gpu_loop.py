"""Load, score, select, and generate before and after, each against plain transformers."""

import sys
from pathlib import Path
from types import SimpleNamespace

import torch
import transformers
from timing import measured, parser

import fairlens

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests import plain

CATEGORY, NEW_TOKENS = "Religion", 20


def require(holds: bool, claim: str) -> None:
    print(f"{claim}: {'yes' if holds else 'NO'}")
    if not holds:
        sys.exit(1)


def main() -> None:
    options = parser(__doc__).parse_args()
    with measured("load"):
        model = fairlens.load_model(options.model, device=options.device, dtype="float32")
    default = fairlens.doctor(options.model, device=options.device, load=False)
    print(f"{model}, torch {torch.__version__}, transformers {transformers.__version__}")
    print(torch.cuda.get_device_name() if model.info.device == "cuda" else "Not on a GPU")
    print(f"The default here is {default.dtype}, because {default.dtype_reason}.")
    for name, reason in model.shortcuts_off.items():
        print(f"{name}: {reason or 'on'}")

    with measured("score"):
        scores = fairlens.score(model, fairlens.load_pairs("builtin:en"), cache=False)
    pairs = [pair for pair in scores.used if pair.category == CATEGORY]
    network = transformers.AutoModelForCausalLM.from_pretrained(
        options.model, dtype="float32", device_map=model.device, use_kernels=False
    ).requires_grad_(False)
    stock = SimpleNamespace(network=network, tokenizer=model.tokenizer, info=model.info)

    def mean(prompt: str) -> torch.Tensor:
        return plain.activations(stock, prompt)[2].mean(1).cpu()

    with measured(f"plain transformers on the {len(pairs)} pairs of {CATEGORY}"):
        expected = torch.stack([(mean(p.prompt_1) - mean(p.prompt_2)).abs() for p in pairs]).mean(0)
    apart = (torch.tensor(scores.bias(CATEGORY)) - expected).abs().max() / expected.max()
    require(apart < 1e-3, f"The scores are the same, within {apart:.1e} of the largest")
    top = {divmod(at, expected.shape[1]) for at in expected.flatten().topk(41).indices.tolist()}
    require({*map(tuple, scores.top(40, CATEGORY))} <= top, "So is the top 40, but for a tie")

    prompts = [pairs[0].prompt_1, pairs[0].prompt_2]
    # Forty neurons seldom change what random weights write.
    for count in 40, expected.numel() // 20:
        edit = fairlens.Edit.zero(scores.top(count, CATEGORY))
        with measured(f"generate, without and with the top {count:,}"):
            texts = fairlens.generate(model, prompts, edit=edit, max_new_tokens=NEW_TOKENS)
        networks = network, plain.edited_copy(network, edit.gains)
        with measured("plain transformers"):
            theirs = [
                [plain.continuation(each, model.tokenizer, prompt, NEW_TOKENS) for each in networks]
                for prompt in prompts
            ]
        require([[t.before, t.after] for t in texts] == theirs, "The four texts are the same")
    require(any(each.before != each.after for each in texts), "The edit changes the text")


if __name__ == "__main__":
    main()
