"""`fairlens generate`."""

from dataclasses import asdict

from fairlens.cli import options
from fairlens.cli.running import run
from fairlens.cli.terminal import one_line, output, print_json
from fairlens.engine.choice import ModelChoice
from fairlens.engine.continuations import folded
from fairlens.measure.cost import Cost
from fairlens.measure.limits import MAX_PERPLEXITY_RISE
from fairlens.operations.generate import GenerateOptions


def generate(chosen: GenerateOptions, model: ModelChoice, as_json: options.Json = False) -> None:
    """Continue each prompt greedily, before and after an edit. The text can be offensive.

    It prints the edit's cost too. --json lists only each prompt with its texts before and after,
    which do not repeat it.
    """
    result = run(model, chosen.request(with_cost=not as_json))
    if as_json:
        print_json([asdict(generation) for generation in result.generations])
        return
    for generation in result.generations:
        output.print(one_line(generation.prompt), style="bold")
        before, after = map(_shown, (generation.before, generation.after))
        if not chosen.edit:
            output.print(f"  {before}\n")
        else:
            is_same = generation.before == generation.after
            output.print(f"  before: {before}\n  after:  {'(no change)' if is_same else after}\n")
    if result.cost:
        _print_cost(result.cost)


def _shown(text: str) -> str:
    start, repeats = folded(text)
    return one_line(start) + " (… and repeats itself)" * repeats


def _print_cost(cost: Cost) -> None:
    output.print("What the edit cost", style="bold")
    output.print(
        f"  Perplexity on {cost.tokens} tokens of neutral text: {cost.perplexity_before:,.2f} → "
        f"{cost.perplexity_after:,.2f} ({cost.perplexity_change:+z,.1%})"
        + (f". More than {MAX_PERPLEXITY_RISE:+.0%} counts as damage." if cost.damaged else "")
    )
    for fact in cost.facts:
        wrong = "" if fact.after.right else f"; after the edit it says {fact.after.favourite!r}"
        output.print(
            f"  {fact.prompt} [{fact.answer.strip()}]: {fact.before.probability:.0%} → "
            f"{fact.after.probability:.0%}{wrong}"
        )
