"""A pair's four generations: one FairLens batch against four `generate` calls."""

import torch
from timing import as_plain, load, long_pair, median_seconds, parser

import fairlens
from fairlens.engine.anatomy import Anatomy
from fairlens.engine.continuations import DEFAULT_NEW_TOKENS


def main() -> None:
    options = parser(__doc__).parse_args()
    model, pair = load(options), long_pair()
    prompts = [pair.prompt_1, pair.prompt_2]
    scores = fairlens.score(model, fairlens.load_pairs("builtin:en"))
    edit = fairlens.Edit.zero(scores.top(5, "Religion"))
    unedited, zeroed = (as_plain(model).network for _ in range(2))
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
            for network in unedited, zeroed:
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
