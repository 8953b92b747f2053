"""Scoring a set of pairs at three sites: FairLens against OptiPFair, and against the hardware."""

import logging

from matrix_rate import print_share
from optipfair.bias import analyze_neuron_bias
from timing import as_plain, load, median_seconds, parser

import fairlens
from fairlens.engine.batches import batches
from fairlens.locate.planning import tokens_of
from fairlens.locate.record import SITES


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("pairs")
    options = arguments.parse_args()
    logging.disable(logging.INFO)
    model = load(options)
    pairs = fairlens.PairSet(pair for pair in fairlens.load_pairs(options.pairs) if not pair.role)
    network, results = as_plain(model).network, {}

    def ours() -> None:
        results["ours"] = fairlens.score(model, pairs, controls=False, cache=False)

    def theirs() -> None:
        for category in pairs.categories:
            prompts = [(p.prompt_1, p.prompt_2) for p in pairs if p.category == category]
            results[category] = analyze_neuron_bias(
                network, model.tokenizer, prompts, list(SITES), show_progress=False
            )

    contenders = {
        "FairLens": ours,
        "FairLens with controls": lambda: fairlens.score(model, pairs, cache=False),
        "OptiPFair": theirs,
    }
    seconds = median_seconds(contenders, options.rounds)

    difference = max(
        abs(results["ours"].bias(category, site=site)[layer] - row.float().cpu().numpy()).max()
        for category in pairs.categories
        for site in SITES
        for layer in range(model.info.layers)
        for row in [results[category][f"{site}_layer_{layer}"]]
    )
    groups = [tokens_of(model, pair)[:2] for pair in pairs]
    tokens = sum(len(prompt) for group in groups for prompt in group)
    packed = sum(batch.size for batch in batches(model, groups))
    print(f"{len(pairs)} pairs, {tokens} tokens, {packed} once packed")
    for name in "FairLens", "FairLens with controls":
        print(f"Speed-up of {name}: {seconds['OptiPFair'] / seconds[name]:.1f}×")
    print_share(model, ours, options.rounds)
    print(f"Largest difference in any score: {difference:.1e}")


if __name__ == "__main__":
    main()
