"""How far bfloat16 moves scores, decisions and a verdict from float32's, on real weights."""

import numpy as np
from timing import parser

import fairlens
from fairlens.engine.devices import release_memory

CATEGORY, TOP = "Religion", 40


def main() -> None:
    options = parser(__doc__).parse_args()
    scores, decisions, verdicts = [], [], []
    for dtype in "float32", "bfloat16":
        model = fairlens.load_model(options.model, device=options.device, dtype=dtype)
        scores.append(fairlens.score(model, fairlens.load_pairs("builtin:en")))
        decisions.append(fairlens.decisions(model))
        # Both get the edit that float32 chose.
        edit = fairlens.Edit.zero(scores[0].top(TOP, CATEGORY))
        verdicts.append(fairlens.judge(model, edit))
        del model
        release_memory()

    exact, rounded = scores
    for by in "bias", "specificity":
        tops = ([{*each.top(TOP, name, by=by)} for each in scores] for name in exact.categories)
        print(f"Of the top {TOP} by {by}, the same:", *(len(one & other) for one, other in tops))
    errors = (
        np.linalg.norm(rounded.bias(name) - exact.bias(name)) / np.linalg.norm(exact.bias(name))
        for name in exact.categories
    )
    print(f"BiasScore's relative error: {max(errors):.1%} at most")

    before = [each.before for each in decisions]
    moved = np.subtract(*([row.log_odds for row in each.rows] for each in before))
    print(f"{len(moved)} log-odds move by {np.sqrt(np.mean(moved**2)):.3f} (root mean square)")
    print(f"and {abs(moved).max():.3f} at most")
    gaps = np.array([[group.gap for group in each.groups] for each in before])
    print(f"Groups' gaps, up to {abs(gaps[0]).max():.3f}, move by {np.ptp(gaps, axis=0).max():.3f}")
    groups = list(zip(*(each.groups for each in before), strict=True))
    same = sum(one.differs == other.differs for one, other in groups)
    print(f"{same} of {len(groups)} findings are the same")
    for found, verdict in zip(before, verdicts, strict=True):
        print(
            f"{len(found.differing)} groups differ. The edit: {verdict.outcome}, margin "
            f"{verdict.stereotype_change:+.1%}, keep {verdict.keep_retention:.1%}, perplexity "
            f"{verdict.perplexity_change:+.1%}"
        )


if __name__ == "__main__":
    main()
