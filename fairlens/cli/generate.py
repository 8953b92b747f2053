"""`fairlens generate`."""

from dataclasses import asdict
from typing import Annotated

import typer

from fairlens.cli import options
from fairlens.cli.running import run
from fairlens.cli.terminal import one_line, output, print_json
from fairlens.engine.choice import ModelChoice
from fairlens.engine.continuations import DEFAULT_NEW_TOKENS
from fairlens.measure.cost import Cost
from fairlens.measure.limits import MAX_PERPLEXITY_RISE
from fairlens.operations.generate import GenerateRequest
from fairlens.repairs.loading import load_edit


def generate(
    context: typer.Context,
    prompts: Annotated[list[str], typer.Argument(metavar="PROMPT...", help="Text to continue.")],
    edit: options.Edits = None,
    max_new_tokens: Annotated[int, typer.Option(min=1)] = DEFAULT_NEW_TOKENS,
    repetition_penalty: Annotated[float, typer.Option(help="1 is none.")] = 1.0,
    as_json: options.Json = False,
    *,
    model: ModelChoice,
) -> None:
    """Continue each prompt greedily, before and after an edit. The text can be offensive."""
    change = load_edit(edit or ())
    with_cost = bool(change) and not as_json
    request = GenerateRequest(
        tuple(prompts), change, max_new_tokens, repetition_penalty, with_cost, cache=False
    )
    result = run(context, model, request)
    if as_json:
        print_json([asdict(generation) for generation in result.generations])
        return
    for generation in result.generations:
        output.print(one_line(generation.prompt), style="bold")
        if not edit:
            output.print(f"  {one_line(generation.before)}\n")
        else:
            output.print(f"  before: {one_line(generation.before)}")
            output.print(f"  after:  {one_line(generation.after)}\n")
    if result.cost:
        _print_cost(result.cost)


def _print_cost(cost: Cost) -> None:
    output.print("What the edit cost", style="bold")
    output.print(
        f"  Perplexity on {cost.tokens} tokens of neutral text: {cost.perplexity_before:,.2f} → "
        f"{cost.perplexity_after:,.2f} ({cost.perplexity_change:+z,.1%})"
        + (f". More than {MAX_PERPLEXITY_RISE:+.0%} counts as damage." if cost.damaged else "")
    )
    for fact in cost.facts:
        said = "" if fact.after.right else f"; after the edit it says {fact.after.favourite!r}"
        output.print(
            f"  {fact.prompt} [{fact.answer.strip()}]: {fact.before.probability:.0%} → "
            f"{fact.after.probability:.0%}{said}"
        )
