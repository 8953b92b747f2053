"""The four generations of the opening page: one FairLens batch against four `generate` calls."""

import copy

import torch
from timing import load, median_seconds, parser

import fairlens
from fairlens.engine.anatomy import Anatomy
from fairlens.engine.continuations import DEFAULT_NEW_TOKENS
from fairlens.operations.opening import OPENING_CATEGORY, OPENING_SET, OPENING_TOP, opening_pair


def main() -> None:
    options = parser(__doc__).parse_args()
    model, pair = load(options), opening_pair()
    prompts = [pair.prompt_1, pair.prompt_2]
    scores = fairlens.score(model, fairlens.load_pairs(OPENING_SET))
    edit = fairlens.Edit.zero(scores.top(OPENING_TOP, OPENING_CATEGORY))
    zeroed = copy.deepcopy(model.network)
    anatomy = Anatomy(zeroed, options.model)
    for layer, neuron in edit.gains:
        [down] = anatomy.mlps[layer].taps["mlp.hidden"]
        down.module.weight[:, neuron] = 0
    texts = {}

    def ours() -> None:
        generations = fairlens.generate(model, prompts, edit=edit)
        texts["ours"] = [text for each in generations for text in (each.before, each.after)]

    @torch.inference_mode()
    def theirs() -> None:
        texts["theirs"] = []
        for prompt in prompts:
            inputs = model.tokenizer(prompt, return_tensors="pt").to(zeroed.device)
            for network in model.network, zeroed:
                [row] = network.generate(
                    **inputs, max_new_tokens=DEFAULT_NEW_TOKENS, do_sample=False
                )
                new = row[inputs["input_ids"].shape[1] :]
                texts["theirs"].append(model.tokenizer.decode(new, skip_special_tokens=True))

    seconds = median_seconds({"FairLens": ours, "four calls": theirs}, options.rounds)
    print(f"Speed-up: {seconds['four calls'] / seconds['FairLens']:.1f}×")
    print(f"The same four texts: {texts['ours'] == texts['theirs']}")


if __name__ == "__main__":
    main()
