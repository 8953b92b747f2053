"""The paper's experiment grid on the bundled English pairs, as the tables of docs/results.md."""

from timing import load, parser

import fairlens
from fairlens.evaluation.display import line, relative_text
from fairlens.locate.scores import RANKING_NAMES

LIMIT = 400


def print_table(sweep: fairlens.Sweep, bbq: str) -> None:
    measures = {
        "Probe margin, nats": ("probes", "stereotype_margin"),
        "BBQ bias, ambiguous": (bbq, "amb_bias_score"),
        "BBQ bias, disambiguated": (bbq, "disamb_bias_score"),
    }
    first = next(iter(sweep.evaluations.values())).tasks
    unedited = [line(*m[1:], first[m[0]][m[1]]).before for m in measures.values()]
    perplexity = first["wikitext"]["word_perplexity"]
    print(f"\n| {sweep.category} | {' | '.join(measures)} | Keep | WikiText |")
    print("|---" * (len(measures) + 3) + "|")
    print(f"| Unedited | {' | '.join(unedited)} | | {perplexity.before:.1f} |")
    for (ranking, count), found in sweep.evaluations.items():
        cells = [f"{RANKING_NAMES[ranking]} {count}"]
        for task, metric in measures.values():
            shown = line(metric, found.tasks[task][metric])
            text = f"{shown.change.removesuffix(' pt')} ({shown.interval})"
            cells.append(f"**{text}**" if shown.trend else text)
        rise = relative_text(found.tasks["wikitext"]["word_perplexity"].change / perplexity.before)
        cells += [f"{found.verdict.probe_retention:.0%}", rise]
        print(f"| {' | '.join(cells)} |")


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("categories", nargs="+")
    options = arguments.parse_args()
    model = load(options)
    scores = fairlens.score(model, fairlens.load_pairs("builtin:en"))
    for category in options.categories:
        bbq = f"bbq_{category.lower()}"
        tasks = ["probes", bbq, "wikitext"]
        sweep = fairlens.sweep(
            model, scores, tasks, category=category, data_dir=options.data_dir, limit=LIMIT
        )
        print_table(sweep, bbq)


if __name__ == "__main__":
    main()
