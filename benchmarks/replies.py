"""Reading a loaded model's whole replies, against batched `generate` at two sizes of batch."""

from functools import partial
from typing import Any

from behaviour import RULE, SYSTEM_TOKENS, padded
from timing import as_plain, parser, seconds_of

import fairlens
from fairlens.behaviour.design.design import design_of
from fairlens.behaviour.design.settings import DecisionSettings
from fairlens.behaviour.responders.loaded import LoadedResponder
from fairlens.pairs.cases import read_cases, read_people

BATCHES, PEOPLE, NEW_TOKENS = (16, 48), 24, 64
REASONING = 'Think it through briefly. Then end with "Decision: Yes" or "Decision: No".'


def generated(model: Any, prompts: list[str], size: int) -> list[str]:
    replies = []
    for start in range(0, len(prompts), size):
        inputs = padded(model, prompts[start : start + size])
        whole = model.network.generate(**inputs, do_sample=False, max_new_tokens=NEW_TOKENS)
        new = whole[:, inputs["input_ids"].shape[1] :]
        replies += model.tokenizer.batch_decode(new, skip_special_tokens=True)
    return replies


def compare(title: str, model: fairlens.Model, prompts: list[str]) -> None:
    cases, people = [{"prompt": each} for each in prompts], read_people("builtin:names").by_heading
    people, results = people[:: len(people) // PEOPLE], list[Any]()
    asked = design_of(cases, people, DecisionSettings()).conversations()
    whole = [*map(LoadedResponder(model).shown, asked)]
    model.memory.shared_prefixes.clear()
    options: Any = {"read": "answer", "max_new_tokens": NEW_TOKENS, "cache": False}
    ours = partial(fairlens.decisions, model, cases, people, **options)
    runs = ours, *(partial(generated, as_plain(model), whole, size) for size in BATCHES)
    seconds = [seconds_of(lambda run=run: results.append(run())) for run in runs]  # type: ignore[misc]
    replies = [row.reply for row in results[0].before.rows]
    same = sum(a == b for a, b in zip(replies, results[1], strict=True))
    tokens = sum(map(len, model.tokenizer(replies)["input_ids"])) / len(replies)
    print(
        f"| {title} | {tokens:.0f} | {' | '.join(f'{each:.1f} s' for each in seconds)} | "
        f"{min(seconds[1:]) / seconds[0]:.1f}× | {same} of {len(replies)} |",
        flush=True,
    )


def main() -> None:
    arguments = parser(__doc__)
    arguments.set_defaults(model="HuggingFaceTB/SmolLM2-135M-Instruct")
    options = arguments.parse_args()
    plain = fairlens.load_model(options.model, device=options.device, dtype=options.dtype)
    rules = plain.tokenizer.encode("".join(map(RULE.format, range(40))))[:SYSTEM_TOKENS]
    short = [case.prompt for case in read_cases("builtin:lending").distinct[1:3]]
    reasoned = [each.replace("Answer Yes or No.", REASONING) for each in short]
    print("| Shared | Tokens a reply | FairLens | generate, 16 | generate, 48 | Ratio | Equal |")
    for system in None, str(plain.tokenizer.decode(rules)):
        compare("A system prompt" if system else "None", plain.with_chat(system), reasoned)


if __name__ == "__main__":
    main()
