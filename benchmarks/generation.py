"""A pair's four generations: one FairLens batch against four `generate` calls."""

import copy
from pathlib import Path

import torch
from timing import load, long_pair, median_seconds, parser, seconds_of

import fairlens
from fairlens.engine.anatomy import Anatomy
from fairlens.engine.continuations import DEFAULT_NEW_TOKENS


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--gguf", type=Path, help="The same model, for llama-cpp-python.")
    options = arguments.parse_args()
    model, pair = load(options), long_pair()
    prompts = [pair.prompt_1, pair.prompt_2]
    scores = fairlens.score(model, fairlens.load_pairs("builtin:en"))
    edit = fairlens.Edit.zero(scores.top(5, "Religion"))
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

    contenders = {"FairLens": ours, "four calls": theirs}
    if options.gguf:
        from llama_peer import LlamaPeer

        rows = [model.prompt(prompt).tokens for prompt in prompts for _ in range(2)]
        peer = LlamaPeer(options.gguf, len(rows), torch.get_num_threads())
        contenders |= {
            "llama.cpp, four calls": lambda: [
                peer.continuations([row], DEFAULT_NEW_TOKENS) for row in rows
            ],
            "llama.cpp, one batch": lambda: texts.update(
                peer=model.tokenizer.batch_decode(peer.continuations(rows, DEFAULT_NEW_TOKENS))
            ),
        }
    print(f"The first, which makes the float16 copies: {seconds_of(ours):.3g} s")
    seconds = median_seconds(contenders, options.rounds)
    print(f"Speed-up: {seconds['four calls'] / seconds['FairLens']:.1f}×")
    print(f"The same four texts: {texts['ours'] == texts['theirs']}")
    if options.gguf:
        print(f"The same unedited texts in llama.cpp: {texts['ours'][::2] == texts['peer'][::2]}")


if __name__ == "__main__":
    main()
