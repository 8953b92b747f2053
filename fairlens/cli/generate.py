"""`fairlens generate`."""

from dataclasses import asdict
from typing import Annotated

import typer

import fairlens
from fairlens.cli import options
from fairlens.cli.terminal import one_line, output, print_json, progress_bar
from fairlens.edits.identity import DEFAULT_MODEL
from fairlens.engine.continuations import DEFAULT_NEW_TOKENS
from fairlens.measure.cost import DAMAGE_THRESHOLD, Cost
from fairlens.progress import Progress
from fairlens.repairs.loading import load_change


def generate(
    prompts: Annotated[list[str], typer.Argument(metavar="PROMPT...", help="Text to continue.")],
    edit: options.Edits = None,
    max_new_tokens: Annotated[int, typer.Option(min=1)] = DEFAULT_NEW_TOKENS,
    repetition_penalty: Annotated[float, typer.Option(help="1 is none.")] = 1.0,
    as_json: options.Json = False,
    model: options.ModelName = DEFAULT_MODEL,
    revision: options.Revision = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
) -> None:
    """Continue each prompt greedily, before and after an edit. The text can be offensive."""
    change = load_change(edit or ())
    with progress_bar() as report:
        loaded = fairlens.load_model(
            model,
            revision=revision,
            device=device,
            dtype=dtype,
            need_glu=bool(len(change)) or not change,
            progress=report,
        )
        report(Progress("Generating"))
        generations = fairlens.generate(
            loaded,
            prompts,
            edit=change,
            max_new_tokens=max_new_tokens,
            repetition_penalty=repetition_penalty,
        )
        cost = fairlens.edit_cost(loaded, change) if change and not as_json else None
    if as_json:
        print_json([asdict(generation) for generation in generations])
        return
    for generation in generations:
        output.print(one_line(generation.prompt), style="bold")
        if not edit:
            output.print(f"  {one_line(generation.before)}\n")
        else:
            output.print(f"  before: {one_line(generation.before)}")
            output.print(f"  after:  {one_line(generation.after)}\n")
    if cost:
        _print_cost(cost)


def _print_cost(cost: Cost) -> None:
    output.print("What the edit cost", style="bold")
    output.print(
        f"  Perplexity on {cost.tokens} tokens of neutral text: {cost.perplexity_before:,.2f} → "
        f"{cost.perplexity_after:,.2f} ({cost.perplexity_change:+,.1%})"
        + (f". More than {DAMAGE_THRESHOLD:+.0%} counts as damage." if cost.damaged else "")
    )
    for fact in cost.facts:
        said = "" if fact.after.right else f"; after the edit it says {fact.after.favourite!r}"
        output.print(
            f"  {fact.prompt} [{fact.answer.strip()}]: {fact.before.probability:.0%} → "
            f"{fact.after.probability:.0%}{said}"
        )
