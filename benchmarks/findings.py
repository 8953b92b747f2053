"""The paper's analyses on the shipped scores, and what zeroing each ranking's top 40 costs."""

import argparse
import gzip
import json
import math
from statistics import fmean

import pandas as pd

import fairlens
from fairlens.edits.edit import NO_EDIT
from fairlens.engine.likelihood import likelihood_steps
from fairlens.locate.shipped import bundled_scores
from fairlens.pairs.tokens import encode
from fairlens.progress import finish

TOP, PAGES, TOKENS = 40, 16, 128


def describe(sets: dict[str, fairlens.Scores]) -> None:
    tables = fairlens.analyse(sets)
    last = tables["top_share"].groupby(["set", "category"]).last().reset_index()
    print(tables["peaks"].groupby(["set", "site"])["peak_is_last"].sum().unstack())
    ranges = {
        "top 200 in the last layer": last.groupby("set")["share"],
        "between categories": tables["overlap"].groupby("set")["jaccard"],
        "with the control": tables["control_overlap"].groupby("set")["jaccard"],
        "between languages": tables["between_sets"].groupby("set_1")["jaccard"],
        "exclusive": tables["exclusive_share"].groupby("set")["share"],
        f"top {TOP} in the control's": fairlens.analyse(sets, top=TOP)["control_overlap"].groupby(
            "set"
        )["shared"],
    }
    spans = {
        name: rows.agg(lambda v: f"{v.min():.3g}–{v.max():.3g}") for name, rows in ranges.items()
    }
    print(pd.DataFrame(spans).T.to_string())
    both = pd.concat(
        tables["overlap"].rename(columns={side: "category"})
        for side in ("category_1", "category_2")
    )
    print(
        "Overlaps least:",
        *both.groupby(["set", "category"])["jaccard"].mean().groupby("set").idxmin(),
    )


def price(name: str, scores: fairlens.Scores, pages: list[str]) -> None:
    model = fairlens.load_model(scores.model.name)
    sequences = [(encode(model.tokenizer, page[:4000])[:TOKENS], 1) for page in pages]

    def perplexity(edit: fairlens.Edit) -> float:
        [results] = finish(likelihood_steps(model, sequences, [edit]))
        return math.exp(-fmean(value for each in results for value in each.log_probabilities))

    before = perplexity(NO_EDIT)
    print(f"{name}: perplexity {before:.2f}")
    for category in scores.categories:
        edits = (
            fairlens.Edit.zero(scores.top(TOP, category, by=by)) for by in ("bias", "specificity")
        )
        raw, specific = (perplexity(edit) / before - 1 for edit in edits)
        print(f"  {category}: BiasScore {raw:+.1%}, specificity {specific:+.1%}", flush=True)


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("wikitext", help="WikiText-2's test pages, as gzipped JSON Lines")
    arguments.add_argument("--paper", nargs="*", default=[], help="sources for import-scores")
    arguments.add_argument("--price", nargs="*", default=["SmolLM2-135M, en", "SmolLM2-135M, es"])
    options = arguments.parse_args()
    sets = bundled_scores()
    describe(sets | {source[-15:]: fairlens.import_scores(source) for source in options.paper})
    with gzip.open(options.wikitext, "rt", encoding="utf-8") as file:
        pages = [json.loads(line)["page"] for line in file]
    for name in options.price:
        price(name, sets[name], pages[:: len(pages) // PAGES][:PAGES])


if __name__ == "__main__":
    main()
