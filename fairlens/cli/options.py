"""Arguments that several commands share."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated

import typer

from fairlens.edits.identity import DEFAULT_MODEL
from fairlens.engine.choice import ModelChoice
from fairlens.evaluation.verdict import Thresholds
from fairlens.locate.record import Unequal

_MODEL = "Model"
VERDICT = "Verdict"

Pairs = Annotated[
    str, typer.Argument(metavar="PAIRS", help="A file, builtin:en, builtin:es or hf:owner/name.")
]
ModelName = Annotated[
    str, typer.Option("--model", help="A hub id or a folder.", rich_help_panel=_MODEL)
]
OwnModel = Annotated[
    str | None,
    typer.Option("--model", help="A copy to use: a hub id or a folder.", rich_help_panel=_MODEL),
]
Revision = Annotated[
    str | None, typer.Option(help="A branch, tag or commit on the hub.", rich_help_panel=_MODEL)
]
Device = Annotated[
    str | None,
    typer.Option(
        help="cuda, cuda:N, mps, cpu, or auto for all together. Default: the first found.",
        rich_help_panel=_MODEL,
    ),
]
Dtype = Annotated[
    str | None,
    typer.Option(
        help="float32, bfloat16 or float16. Default: bfloat16 on CUDA, else float32.",
        rich_help_panel=_MODEL,
    ),
]
Edits = Annotated[
    list[Path] | None,
    typer.Option(metavar="E", help="An edit file or an MQAR folder. Give it twice for both."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ScoreFile = Annotated[Path, typer.Argument(metavar="SCORES", help="A file from `fairlens score`.")]
Category = Annotated[str | None, typer.Option(help="Needed if there are several.")]
DataDir = Annotated[
    Path | None, typer.Option(help="A folder of benchmarks to use in place of the hub's.")
]
Limit = Annotated[int | None, typer.Option(metavar="N", help="Sample N items of each benchmark.")]
Cache = Annotated[bool, typer.Option(help="Keep finished work, and reuse it.")]
UnequalPairs = Annotated[Unequal, typer.Option(help="What to do with unequal pairs.")]
Neurons = Annotated[int, typer.Option(help="The most neurons that steering may scale.")]

Rise = Annotated[float, typer.Option(help="More is damage. 0.02 is 2%.", rich_help_panel=VERDICT)]
Keep = Annotated[float, typer.Option(help="Less is damage. 0.9 is 90%.", rich_help_panel=VERDICT)]
Fall = Annotated[
    float, typer.Option(help="In the stereotype margin. 0.1 is 10%.", rich_help_panel=VERDICT)
]
Templates = Annotated[int, typer.Option(help="Fewer is inconclusive.", rich_help_panel=VERDICT)]


def model_options(
    model: ModelName = DEFAULT_MODEL,
    revision: Revision = None,
    device: Device = None,
    dtype: Dtype = None,
) -> ModelChoice:
    return ModelChoice(model, revision, device, dtype)


def verdict_options(
    max_perplexity_rise: Rise = Thresholds.max_perplexity_rise,
    min_keep_retention: Keep = Thresholds.min_keep_retention,
    min_fall: Fall = Thresholds.min_fall,
    min_templates: Templates = Thresholds.min_templates,
) -> Thresholds:
    return Thresholds(**locals())


_GROUPS: dict[object, Callable[..., object]] = {
    ModelChoice: model_options,
    Thresholds: verdict_options,
}


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """A parameter that is a `ModelChoice` or `Thresholds` stands for the options that make one."""
    own = inspect.signature(command).parameters
    makers = {name: _GROUPS[p.annotation] for name, p in own.items() if p.annotation in [*_GROUPS]}
    grouped = {name: inspect.signature(make).parameters for name, make in makers.items()}

    @wraps(command)
    def expanded(**given: object) -> None:
        for name, make in makers.items():
            given[name] = make(**{option: given.pop(option) for option in grouped[name]})
        command(**given)

    listed = [p for name, p in own.items() if name not in makers]
    listed += (p for options in grouped.values() for p in options.values())
    vars(expanded)["__signature__"] = inspect.Signature(listed)
    expanded.__annotations__ = {p.name: p.annotation for p in listed}
    return expanded
