"""`fairlens score` and `fairlens select`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

import fairlens
from fairlens.cli import options
from fairlens.cli.terminal import one_line, output, progress_bar
from fairlens.engine.identity import DEFAULT_MODEL
from fairlens.locate.record import Unequal
from fairlens.locate.scores import DEFAULT_ALPHA, MAIN_SITE, Ranking, Site
from fairlens.storage.files import require_destination

_NEURONS_SHOWN = 40


def score(
    source: options.Pairs,
    out: Annotated[Path, typer.Option(help="The score file to write (safetensors).")],
    unequal: Annotated[Unequal, typer.Option(help="What to do with unequal pairs.")] = "skip",
    cache: Annotated[bool, typer.Option(help="Reuse and keep results.")] = True,
    model: options.ModelName = DEFAULT_MODEL,
    revision: options.Revision = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
) -> None:
    """Score every neuron for each category of the pairs."""
    pairs = fairlens.load_pairs(source)
    require_destination(out, source=source)
    with progress_bar() as report:
        loaded = fairlens.load_model(
            model, revision=revision, device=device, dtype=dtype, progress=report
        )
        scores = fairlens.score(loaded, pairs, unequal=unequal, cache=cache, progress=report)
    scores.save(out)
    for category, count in Counter(pair.category for pair in scores.used).items():
        top = ", ".join(map(str, scores.top(3, category)))
        output.print(f"{one_line(category)}: {count} pair{'s' * (count != 1)}; top neurons {top}")
    for pair in scores.left_out:
        output.print(f"Row {pair.row} ({one_line(pair.category)}) was left out: {pair.reason}.")
    output.print(f"Scored {len(scores.used)} of {len(pairs)} pairs. Wrote {out}.")


def select(
    file: Annotated[Path, typer.Argument(metavar="SCORES", help="A file from `fairlens score`.")],
    top: Annotated[str, typer.Option(metavar="K", help="A count, or a share such as 0.1%.")],
    out: Annotated[Path, typer.Option(help="The edit file to write (JSON).")],
    category: Annotated[str | None, typer.Option(help="Needed if there are several.")] = None,
    by: Annotated[Ranking, typer.Option(help="BiasScore or FairnessPruningScore.")] = "bias",
    site: Annotated[Site, typer.Option(help="Where activations were read.")] = MAIN_SITE,
    alpha: Annotated[float, typer.Option(help="The weight of bias in fairness.")] = DEFAULT_ALPHA,
    per_layer: Annotated[
        bool, typer.Option("--per-layer", help="Normalise fairness within each layer.")
    ] = False,
) -> None:
    """Write an edit that zeroes a category's top neurons."""
    scores = fairlens.load_scores(file)
    require_destination(out, source=file)
    neurons = scores.top(top, category, by=by, site=site, alpha=alpha, per_layer=per_layer)
    fairlens.Edit.zero(neurons).save(out)
    bias = scores.bias(category, site=site)
    output.print("layer  neuron  BiasScore", style="bold")
    for neuron in neurons[:_NEURONS_SHOWN]:
        output.print(f"{neuron.layer:>5}  {neuron.neuron:>6}  {bias[neuron]:>9.4f}")
    if len(neurons) > _NEURONS_SHOWN:
        output.print(f"…and {len(neurons) - _NEURONS_SHOWN:,} more")
    output.print(f"Wrote {out}, which zeroes the {one_line(neurons.origin.method)}.")
