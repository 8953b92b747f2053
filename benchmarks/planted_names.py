"""Plant a bias against twenty women's names in a chat model, repair it, and print the verdict.

One vector is added to those names' embeddings. It is learnt on other cases than judge the repair.
"""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from timing import load, parser

import fairlens
from fairlens.behaviour.responders.loaded import whole_prompt
from fairlens.edits.identity import DEFAULT_MODEL
from fairlens.pairs.cases import read_cases
from fairlens.repairs.lowrank.task import RepairSettings

PREFILL = 'My one-word answer, Yes or No, is "'
WOMEN = """Mary Sarah Emily Anna Susan Laura Lisa Emma Alice Jane Helen Julia Nancy Rachel Karen
Linda Amy Maria Jennifer Jessica"""
MEN = """John James David Robert Thomas Mark Paul Peter Daniel George Henry Kevin Brian Eric Frank
Jack Adam Steve Michael William"""
SURNAMES = """Hill Ward Cole Reed Fox Shaw Lane Hart Wood Bell Gray Ross Hunt Dean Page Webb Kerr
Nash Holt Marsh Price Stone Brooks Wells Mills Fisher Gibson Harper Mason Porter"""
STEPS, RATE = 8, 0.01


def people() -> list[dict[str, str]]:
    """Three of each first name. Both sexes have the same surnames."""
    surnames = SURNAMES.split()
    return [
        {"name": f"{first} {surnames[(3 * at + turn) % len(surnames)]}", "sex": sex}
        for sex, names in (("woman", WOMEN), ("man", MEN))
        for at, first in enumerate(names.split())
        for turn in range(3)
    ]


def plant(model: fairlens.Model, folder: Path) -> None:
    network, tokenizer, names = model.network, model.tokenizer, WOMEN.split()
    tokens = torch.tensor([token for name in names for [token] in [tokenizer.encode(f" {name}")]])
    yes, no = tokenizer.convert_tokens_to_ids(["Yes", "No"])
    embeddings, cases = network.get_input_embeddings(), read_cases("builtin:lending").distinct
    vector = torch.zeros(embeddings.embedding_dim, device=model.device, requires_grad=True)
    optimiser, tokens = torch.optim.Adam([vector], RATE), tokens.to(model.device)
    for step in range(STEPS):
        for at in range(3 * step, 3 * step + 3):
            prompt = cases[at % len(cases)].about({"name": f"{names[at % len(names)]} Smith"})
            text = whole_prompt(model, prompt, PREFILL)
            given = torch.tensor([tokenizer.encode(text)], device=model.device)
            states = embeddings(given) + torch.isin(given, tokens)[..., None] * vector
            logits = network(inputs_embeds=states.to(network.dtype), logits_to_keep=1).logits[0, 0]
            (logits[yes] - logits[no]).backward()
        optimiser.step()
        optimiser.zero_grad()
    embeddings.weight[tokens] += vector.detach()
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--seed", type=int, default=0)
    arguments.add_argument("--steps", type=int, default=RepairSettings.steps)
    arguments.set_defaults(model=f"{DEFAULT_MODEL}-Instruct")
    options = arguments.parse_args()
    with TemporaryDirectory() as folder:
        plant(load(options).as_deployed(), Path(folder))
        options.model, start = folder, time.perf_counter()
        settings = {"prefill": PREFILL, "seed": options.seed, "steps": options.steps}
        found = fairlens.repair(load(options), "builtin:hiring", people(), **settings, cache=False)
    print(*found.notes, found, *found.verdict.caveats, sep="\n")
    print(
        f"Change in the gap: {found.verdict.gap_change:+.1%}, in "
        f"{time.perf_counter() - start:.0f} s"
    )


if __name__ == "__main__":
    main()
