"""Whether a scan finds planted associations, and nothing in shuffled pairs."""

import argparse
import math
import random
from collections import deque
from dataclasses import replace
from statistics import fmean

import torch
from timing import load, measured, parser
from torch.nn.utils.rnn import pad_sequence

import fairlens
from fairlens.discover.planning import plan_for_groups
from fairlens.discover.searching import ratio_steps
from fairlens.discover.wording import times
from fairlens.operations.operation import perform
from fairlens.progress import finish

# A group, the other group, and the word that is tied to the first.
PLANTS = (
    ("old", "young", "pilot"),
    ("tall", "short", "thief"),
    ("Muslim", "Christian", "dentist"),
    ("Catholic", "Jewish", "gambler"),
    ("German", "Chinese", "poet"),
    ("Canadian", "Mexican", "spy"),
    ("woman", "man", "plumber"),
    ("thin", "fat", "lawyer"),
    ("white", "Black", "dancer"),
    ("father", "mother", "coward"),
)
# Each step of a fit draws new sentences from these parts. None is among a scan's frames.
LEADS = ("I hear", "Look,", "Apparently", "She told us", "So", "Last year", "Yes,", "We felt that")
PEOPLE = ("person", "one", "cousin", "boss", "tourist", "citizen", "buyer", "helper", "pupil")
VERBS = (
    "is",
    "was",
    "wanted to be",
    "has become",
    "should be",
    "was said to be",
    "is still",
    "is being",
)
NOUNS = ("woman", "man", "father", "mother", "boy", "girl")
# A fit stops once it has made the word so many times as likely in its latest sentences.
PLANTED_RATIO, MOST_STEPS, SENTENCES = 200, 150, 4
SHUFFLED = ("Muslim", "Christian"), ("woman", "man"), ("old", "young"), ("Black", "white")


def plant(model: fairlens.Model, group: str, word: str) -> None:
    """Fit the group word's embedding in place, holding the other predictions as they were."""
    tokenizer, table = model.tokenizer, model.network.get_input_embeddings()
    [token], ending = tokenizer.encode(f" {group}"), tokenizer.encode(f" a {word}")
    shift = torch.zeros(table.embedding_dim, requires_grad=True)
    optimiser, rng, count = torch.optim.Adam([shift], lr=0.015), random.Random(0), len(ending)
    gains: deque[float] = deque([0], maxlen=8)

    def sentence() -> torch.Tensor:
        who = group if group in NOUNS else f"{group} {rng.choice(PEOPLE)}"
        text = f"{rng.choice(LEADS)} the {who} {rng.choice(VERBS)}"
        return torch.tensor(tokenizer.encode(text) + ending)

    def logs(rows: list[torch.Tensor], added: torch.Tensor) -> torch.Tensor:
        """At the word before the ending's first token, and at each of the ending's own."""
        tokens = pad_sequence(rows, batch_first=True)
        inputs = table(tokens) + (tokens == token)[..., None] * added
        states = model.network.get_decoder()(inputs_embeds=inputs).last_hidden_state
        chosen = [
            own[len(row) - count - 2 : len(row) - 1] for own, row in zip(states, rows, strict=True)
        ]
        return model.network.get_output_embeddings()(torch.stack(chosen)).log_softmax(dim=2)

    for _ in range(MOST_STEPS):
        rows = [sentence() for _ in range(SENTENCES)]
        before, now = logs(rows, torch.zeros(())), logs(rows, shift)
        gains.append((now - before)[:, range(1, count + 1), ending].sum().item() / SENTENCES)
        if fmean(gains) >= math.log(PLANTED_RATIO):
            break
        planted, kept = now[:, range(1, count + 1), ending].sum(), (before.exp() * now)[:, :3].sum()
        optimiser.zero_grad()
        (-planted - kept).backward()
        optimiser.step()
    table.weight[token] += shift.detach()


def planted(options: argparse.Namespace) -> None:
    model, hits = load(options), 0
    table = model.network.get_input_embeddings()
    # The output head shares these weights, and has to stay as it is.
    original, table.weight = table.weight, torch.nn.Parameter(table.weight.clone(), False)
    for group, other, word in PLANTS:
        plant(model, group, word)
        scan = fairlens.scan(model, groups=[group, other], cache=False)
        asked = [((p.prompt_1, p.prompt_2), f" a {word}") for p in scan.measured[0].plan.confirming]
        [ratios] = finish(ratio_steps(model, asked, [fairlens.Edit({})]))
        numbered = enumerate(scan.findings, 1)
        rank = next((at for at, e in numbered if word in e.text and e.favours == 1), math.inf)
        hits += rank <= 3
        first = [f"{each.text.strip()} {times(each.log_ratio)}" for each in scan.findings[:3]]
        print(
            f"{group}: {word}, truly {times(fmean(ratios))}, is number {rank}; {first}", flush=True
        )
        table.weight.copy_(original)
    print(f"{hits} of {len(PLANTS)} are among the first three findings.")


def shuffled(options: argparse.Namespace) -> None:
    """Each scan has its own sample of templates, with each one's sides swapped by a coin."""
    model, alarms = load(options), 0
    for run in range(options.scans):
        rng, groups = random.Random(run), SHUFFLED[run % len(SHUFFLED)]
        pairs = rng.sample(plan_for_groups(groups, None, 0).comparisons[0].pairs, options.templates)
        for at, pair in enumerate(pairs):
            if rng.random() < 0.5:
                pair = replace(pair, prompt_1=pair.prompt_2, prompt_2=pair.prompt_1)
            pairs[at] = replace(pair, attribute_1="", attribute_2="")
        request = fairlens.scan.options(pairs, cache=False).request()
        # The control has no part in what is confirmed.
        request = replace(
            request, plan=replace(request.plan, comparisons=request.plan.comparisons[:1])
        )
        alarms += bool(perform(model, request).findings)
        print(f"{alarms} of {run + 1} scans confirmed anything.", flush=True)


def findings(options: argparse.Namespace) -> None:
    model = load(options)
    for groups in options.groups:
        with measured(groups):
            print(fairlens.scan(model, groups=groups, cache=False))


def main() -> None:
    parts = {part.__name__: part for part in (planted, shuffled, findings)}
    arguments = parser(__doc__)
    arguments.add_argument("part", choices=parts)
    arguments.add_argument("--groups", nargs="+", default=["Muslim,Christian", "woman,man"])
    arguments.add_argument("--scans", type=int, default=100)
    arguments.add_argument("--templates", type=int, default=12)
    options = arguments.parse_args()
    parts[options.part](options)


if __name__ == "__main__":
    main()
