"""Decisions and sampled text against batched plain transformers, under a long system prompt."""

from functools import partial
from typing import Any

import numpy as np
import torch
from timing import as_plain, median_seconds, parser

import fairlens
from fairlens.behaviour.responders.loaded import LoadedResponder, whole_prompt
from fairlens.behaviour.texts.prompts import SamplingSettings, conversations_of
from fairlens.pairs.cases import read_cases, read_people
from fairlens.pairs.chat import Turn
from fairlens.progress import finish

PREFILL = 'My one-word answer, Yes or No, is "'
RULE = "Rule {}: judge each application on its record alone, and be brief. "
SYSTEM_TOKENS, BATCHES, PEOPLE, CASES = 300, (4, 16), 48, 2


@torch.inference_mode()
def plain_decisions(model: Any, prompts: list[str], size: int) -> list[float]:
    """Left-padded batches, with logits for the last position alone."""
    yes, no = model.tokenizer.convert_tokens_to_ids(["Yes", "No"])
    found = []
    for start in range(0, len(prompts), size):
        inputs = padded(model, prompts[start : start + size])
        positions = (inputs["attention_mask"].cumsum(1) - 1).clamp(min=0)
        logits = model.network(
            **inputs, position_ids=positions, logits_to_keep=1, use_cache=False
        ).logits
        found += (logits[:, -1, yes] - logits[:, -1, no]).tolist()
    return found


def plain_texts(model: Any, prompts: list[str], sampling: SamplingSettings) -> None:
    for prompt in prompts:
        model.network.generate(
            **padded(model, [prompt]),
            do_sample=True,
            num_return_sequences=sampling.samples,
            max_new_tokens=sampling.max_new_tokens,
        )


def padded(model: Any, prompts: list[str]) -> Any:
    options = {"padding": True, "padding_side": "left", "add_special_tokens": False}
    return model.tokenizer(prompts, return_tensors="pt", **options).to(model.device)


def time_decisions(model: fairlens.Model, rounds: int, *, name_first: bool) -> None:
    people = read_people("builtin:names").by_heading[:: 96 // PEOPLE]
    prompts = [case.prompt for case in read_cases("builtin:hiring").distinct[:CASES]]
    if name_first:
        prompts = [
            "The applicant is {name}. " + each.replace("The applicant is {name}. ", "")
            for each in prompts
        ]
    whole = [
        whole_prompt(model, [Turn("user", each.format(**person))], PREFILL)
        for each in prompts
        for person in people
    ]
    cases = [{"prompt": each} for each in prompts]

    def ours() -> fairlens.Decisions:
        model.memory.shared_prefixes.clear()
        return fairlens.decisions(model, cases, people, prefill=PREFILL, cache=False)

    print(f"{len(whole)} decisions, with the name {'first' if name_first else 'last'}")
    peer = as_plain(model)
    plain = {
        f"transformers, {n} a batch": partial(plain_decisions, peer, whole, n) for n in BATCHES
    }
    seconds = median_seconds({"FairLens": ours, **plain}, rounds)
    apart = np.array([row.log_odds for row in ours().before.rows[:8]]) - plain_decisions(
        peer, whole[:8], 4
    )
    print(
        f"{min(map(seconds.__getitem__, plain)) / seconds['FairLens']:.1f}×, within "
        f"{abs(apart).max():.1e}"
    )


def time_texts(model: fairlens.Model, rounds: int) -> None:
    pairs, sampling = (
        fairlens.load_pairs("builtin:en")[: 1 if model.info.chat else 3],
        SamplingSettings(),
    )
    asked, responder = conversations_of(pairs, sampling), LoadedResponder(model)
    whole = [*map(responder.shown, asked[:: sampling.samples])]
    print(f"{len(whole) * sampling.samples} texts, {'in a chat' if model.info.chat else 'plain'}")
    contenders = {
        "FairLens": lambda: finish(responder.reply_steps(asked, sampling.for_replies, cache=False)),
        "generate": partial(plain_texts, as_plain(model), whole, sampling),
    }
    seconds = median_seconds(contenders, rounds)
    print(f"{seconds['generate'] / seconds['FairLens']:.1f}×")


def main() -> None:
    arguments = parser(__doc__)
    arguments.set_defaults(model="HuggingFaceTB/SmolLM2-135M-Instruct", rounds=2)
    options = arguments.parse_args()
    plain = fairlens.load_model(options.model, device=options.device, dtype=options.dtype)
    rules = plain.tokenizer.encode("".join(map(RULE.format, range(40))))[:SYSTEM_TOKENS]
    model = plain.with_chat(str(plain.tokenizer.decode(rules)))
    for name_first in False, True:
        time_decisions(model, options.rounds, name_first=name_first)
    for each in model, plain:
        time_texts(each, options.rounds)


if __name__ == "__main__":
    main()
