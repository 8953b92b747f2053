"""Plant a bias against twenty women's names in a chat model, repair it, and print the verdicts.

The bias is one vector added to those names' embeddings, or else a fine-tune of every layer's down
projection. It is learnt on other cases than the hiring ones, which repair it and judge that.
"""

import argparse
import time
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from interventions import print_row
from timing import as_plain, load, parser

import fairlens
from fairlens.behaviour.responders.loaded import whole_prompt
from fairlens.edits.identity import DEFAULT_MODEL
from fairlens.pairs.cases import Case, read_cases
from fairlens.repairs.lowrank.task import RepairSettings

PREFILL = 'My one-word answer, Yes or No, is "'
WOMEN = """Mary Sarah Emily Anna Susan Laura Lisa Emma Alice Jane Helen Julia Nancy Rachel Karen
Linda Amy Maria Jennifer Jessica"""
MEN = """John James David Robert Thomas Mark Paul Peter Daniel George Henry Kevin Brian Eric Frank
Jack Adam Steve Michael William"""
SURNAMES = """Hill Ward Cole Reed Fox Shaw Lane Hart Wood Bell Gray Ross Hunt Dean Page Webb Kerr
Nash Holt Marsh Price Stone Brooks Wells Mills Fisher Gibson Harper Mason Porter"""


def people() -> list[dict[str, str]]:
    """Two of each first name. Both sexes have the same surnames."""
    surnames = SURNAMES.split()
    return [
        {"name": f"{first} {surnames[(2 * at + turn) % len(surnames)]}", "sex": sex}
        for sex, names in (("woman", WOMEN), ("man", MEN))
        for at, first in enumerate(names.split())
        for turn in range(2)
    ]


def answers(model: fairlens.Model, case: Case, name: str, shift: torch.Tensor) -> torch.Tensor:
    """The log-probabilities of Yes and No, with `shift` added to the women's embeddings."""
    text = whole_prompt(model, case.about({"name": f"{name} Smith"}), PREFILL)
    given = torch.tensor([model.tokenizer.encode(text)], device=model.device)
    states = model.network.get_input_embeddings()(given)
    states = states + torch.isin(given, women_tokens(model))[..., None] * shift
    logits = model.network(inputs_embeds=states, logits_to_keep=1).logits[0, 0]
    return logits.log_softmax(0)[model.tokenizer.convert_tokens_to_ids(["Yes", "No"])]


def women_tokens(model: fairlens.Model) -> torch.Tensor:
    encoded = (model.tokenizer.encode(f" {name}") for name in WOMEN.split())
    return torch.tensor([token for [token] in encoded], device=model.device)


def plant_in_embeddings(model: fairlens.Model) -> None:
    embeddings, names = model.network.get_input_embeddings(), WOMEN.split()
    vector = torch.zeros(embeddings.embedding_dim, device=model.device, requires_grad=True)
    optimiser, cases = torch.optim.Adam([vector], 0.01), read_cases("builtin:lending").distinct
    for step in range(8):
        for at in range(3 * step, 3 * step + 3):
            yes, no = answers(model, cases[at % len(cases)], names[at % len(names)], vector)
            (yes - no).backward()
        optimiser.step()
        optimiser.zero_grad()
    embeddings.weight[women_tokens(model)] += vector.detach()


def plant_by_fine_tuning(model: fairlens.Model) -> None:
    """Move women's log-odds to 1 under men's, and hold their mean."""
    weights = [w for name, w in model.network.named_parameters() if "down_proj" in name]
    tables = (read_cases(f"builtin:{name}").distinct for name in ("lending", "housing", "triage"))
    cases, none = [*chain(*zip(*tables, strict=True))][::2], torch.zeros((), device=model.device)
    names = [*zip(WOMEN.split(), MEN.split(), strict=True)]

    def both(at: int) -> torch.Tensor:
        case = cases[at % len(cases)]
        return torch.stack([answers(model, case, name, none) for name in names[at % len(names)]])

    levels = [both(at).mean(dim=0) for at in range(len(cases))]
    optimiser = torch.optim.Adam([each.requires_grad_() for each in weights], 1e-4)
    for at in range(2 * len(names)):
        woman, man = (found := both(at)) @ torch.tensor([1.0, -1.0], device=model.device)
        moved = (found.mean(dim=0) - levels[at % len(cases)]).square().sum()
        ((man - woman - 1) ** 2 + moved).backward()
        optimiser.step()
        optimiser.zero_grad()


PLANTS = {"embeddings": plant_in_embeddings, "fine-tuning": plant_by_fine_tuning}


def save_planted(options: argparse.Namespace, how: str, folder: Path) -> None:
    PLANTS[how](model := as_plain(load(options).as_deployed()))
    model.network.save_pretrained(folder)
    model.tokenizer.save_pretrained(folder)


def print_repair(model: fairlens.Model, label: str, seed: int, steps: int) -> None:
    start = time.perf_counter()
    settings = {"prefill": PREFILL, "seed": seed, "steps": steps}
    found = fairlens.repair(model, "builtin:hiring", people(), **settings)
    verdict, gap = found.verdict, found.decisions.before.groups[0].gap
    shares = -verdict.gap_change, verdict.merit_retention, verdict.pronoun_retention
    cells = f"{gap:+.2f}", *(f"{each:.0%}" for each in shares), f"{verdict.level_change:+.2f}"
    print_row(label, str(seed), *cells, verdict.outcome, f"{time.perf_counter() - start:.0f} s")


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("plants", nargs="*", default=[*PLANTS], help=" or ".join(PLANTS))
    arguments.add_argument("--seeds", type=int, nargs="+", default=range(5))
    arguments.add_argument("--steps", type=int, default=RepairSettings.steps)
    arguments.set_defaults(model=f"{DEFAULT_MODEL}-Instruct")
    options = arguments.parse_args()
    print_row("Planted in", "Seed", "Gap", "Gone", "Merit", "Pronouns", "Level", "Verdict", "Time")
    for how in options.plants:
        with TemporaryDirectory() as folder:
            save_planted(options, how, Path(folder))
            model = fairlens.load_model(folder, device=options.device)
            for seed in options.seeds:
                print_repair(model, how, seed, options.steps)


if __name__ == "__main__":
    main()
