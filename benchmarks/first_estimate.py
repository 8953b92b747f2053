"""How far Explore's first estimate is from the whole, over zeroing edits of every category."""

import statistics
from itertools import product

from scipy.stats import spearmanr
from timing import load, parser

import fairlens
from fairlens.evaluation.effect import practice
from fairlens.operations.effect import EffectRequest
from fairlens.operations.operation import perform
from fairlens.pairs.probes import load_probes


def main() -> None:
    model = load(parser(__doc__).parse_args())
    scores = fairlens.score(model, fairlens.load_pairs("builtin:en"))
    found = []
    for category, top, by in product(scores.categories, (2, 10, 40), ("bias", "specificity")):
        edit = fairlens.Edit.zero(scores.top(top, category, by=by))
        whole = practice(load_probes("builtin:en"), category, edit.origin.pair_hashes)
        found.append([perform(model, EffectRequest(edit, p)) for p in (whole.roughly(), whole)])
    for figure in "stereotype_change", "keep_retention", "perplexity_change":
        first, last = ([100 * getattr(each[n], figure) for each in found] for n in (0, 1))
        gaps = [abs(one - other) for one, other in zip(first, last, strict=True)]
        print(
            f"{figure}: off by {statistics.median(gaps):.1f} points, at most {max(gaps):.1f}; "
            f"rank correlation {spearmanr(first, last).statistic:.2f} over {len(found)} edits"
        )


if __name__ == "__main__":
    main()
