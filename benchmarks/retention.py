"""What each shipped edit keeps of true distinctions, by the default verdict and on real text."""

from interventions import FITTED, edit_by, print_row
from timing import load, parser

import fairlens
from fairlens.auditing.scope import AuditSettings
from fairlens.evaluation.check_wording import whole_percent
from fairlens.measure.checks import Check
from fairlens.operations.methods import METHODS


def cell(check: Check) -> str:
    ends = " to ".join(f"{100 * end:.0f}" for end in check.ci95)
    return f"{whole_percent(check.estimate)} ({ends})"


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("categories", nargs="*", default=fairlens.load_probes().categories)
    options = arguments.parse_args()
    options.seed, options.steps = 0, AuditSettings.repair_steps
    model = load(options)
    print_row("", "Keep probes", "Bundled passages", "WikiText", "Default over WikiText", "Verdict")
    print("|---" * 6 + "|")
    for category in options.categories:
        for method in FITTED:
            edit = edit_by(method, model, category, options)
            default = fairlens.judge(model, edit, category=category)
            tasks = ["probes", f"real_text_{category}"]
            whole = fairlens.evaluate(model, tasks, edit=edit, data_dir=options.data_dir).verdict
            kept = {each.about[0]: each for each in whole.checks if each.measure == "retention"}
            over = 100 * (default.keep_retention - kept["real_text"].estimate)
            cells = [cell(kept[source]) for source in ("keep_probes", "passages", "real_text")]
            label = f"{category}, {METHODS[method].phrase}"
            print_row(label, *cells, f"{over:+.0f}".replace("-", "−"), default.outcome)


if __name__ == "__main__":
    main()
