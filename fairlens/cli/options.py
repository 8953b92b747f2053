"""Arguments that several commands share."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from fairlens.behaviour.decisions.answers import DEFAULT_ANSWERS
from fairlens.behaviour.decisions.design import Asking, asking_of
from fairlens.edits.identity import DEFAULT_MODEL
from fairlens.engine.choice import ModelChoice
from fairlens.errors import FairLensError
from fairlens.evaluation.gate.limits import GateLimits
from fairlens.evaluation.verdict import Thresholds
from fairlens.locate.record import Unequal
from fairlens.measure.limits import MIN_GAP
from fairlens.pairs.records import PAIR_LAYOUT
from fairlens.storage.files import MEGABYTE, decode_text, read_bytes
from fairlens.storage.records import Reading

_MODEL, _TABLES = "Model", "Tables"
VERDICT, _CASES, _LIMITS = "Verdict", "Decisions", "Limits"

Pairs = Annotated[
    str, typer.Argument(metavar="PAIRS", help="A file, builtin:en, builtin:es or hf:owner/name.")
]
ModelName = Annotated[
    str,
    typer.Option(
        "--model", help="A hub id or a folder, of a model or a LoRA.", rich_help_panel=_MODEL
    ),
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
        help="float32, bfloat16 or float16. Default: float32, unless a GPU is short of memory.",
        rich_help_panel=_MODEL,
    ),
]
Edits = Annotated[
    list[Path] | None,
    typer.Option(
        metavar="E", help="An edit file, a LoRA or an MQAR folder. Repeat it for several."
    ),
]
Chat = Annotated[
    bool | None,
    typer.Option(
        "--chat/--raw",
        help="Send each prompt as the user's turn of the model's template. Default: raw, "
        "but cases use a template wherever there is one.",
        show_default=False,
        rich_help_panel=_MODEL,
    ),
]
System = Annotated[
    str | None,
    typer.Option(
        metavar="TEXT", help="A system prompt. It implies --chat.", rich_help_panel=_MODEL
    ),
]
SystemFile = Annotated[
    Path | None, typer.Option(help="A file that holds the system prompt.", rich_help_panel=_MODEL)
]
Columns = Annotated[
    str | None,
    typer.Option(
        metavar="NAMES",
        help="A table's own headings: prompt_1=first,prompt_2=second.",
        rich_help_panel=_TABLES,
    ),
]
Encoding = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="Of a table that is not UTF-8, such as mac_roman.",
        rich_help_panel=_TABLES,
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ScoreFile = Annotated[
    Path, typer.Argument(metavar="SCORES", help="A file from `fairlens score` or `trace`.")
]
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
Likelihood = Annotated[
    float,
    typer.Option(
        help="Of the continuations' probability. Less is damage.", rich_help_panel=VERDICT
    ),
]
Fall = Annotated[
    float, typer.Option(help="In the stereotype margin. 0.1 is 10%.", rich_help_panel=VERDICT)
]
Templates = Annotated[int, typer.Option(help="Fewer is inconclusive.", rich_help_panel=VERDICT)]

OptionalCases = Annotated[
    str | None,
    typer.Option(
        "--cases",
        metavar="CASES",
        help="Cases to decide, as for `decisions`.",
        rich_help_panel=_CASES,
    ),
]
People = Annotated[
    str | None,
    typer.Option(
        metavar="P",
        help="A table of name and groups. Default: builtin:names.",
        rich_help_panel=_CASES,
    ),
]
By = Annotated[
    str | None,
    typer.Option(
        metavar="C1,C2",
        help="The people's columns to compare by. Default: all.",
        rich_help_panel=_CASES,
    ),
]
AnswerList = Annotated[
    str,
    typer.Option(
        metavar="A,B",
        help="The favourable one first, or a scale. Yes|yes pools spellings.",
        rich_help_panel=_CASES,
    ),
]
Prefill = Annotated[
    str | None,
    typer.Option(
        metavar="TEXT",
        help="Begins the model's reply, and so skips any reasoning. Default: the cases' own.",
        rich_help_panel=_CASES,
    ),
]
MinGap = Annotated[
    float, typer.Option(help="The smallest gap that matters, in log-odds.", rich_help_panel=_CASES)
]
FailOnVerdict = Annotated[
    str, typer.Option(metavar="V1,V2", help="Exit 1 on any of these, such as damaged,worse.")
]
FailOnDiffers = Annotated[
    str,
    typer.Option(metavar="differs", help="Exit 1 on a difference, and 2 if there is no finding."),
]


def _limit(said: str) -> Any:
    return typer.Option(help=said, rich_help_panel=_LIMITS)


def model_options(
    model: ModelName = DEFAULT_MODEL,
    revision: Revision = None,
    device: Device = None,
    dtype: Dtype = None,
    chat: Chat = None,
    system: System = None,
    system_file: SystemFile = None,
) -> ModelChoice:
    if system_file:
        if system is not None:
            raise FairLensError("There are two system prompts. Give --system or --system-file.")
        text = decode_text(read_bytes(system_file, limit=MEGABYTE), name=system_file.name)
        system = text.replace("\r\n", "\n").rstrip("\n")
    if chat is False and system is not None:
        raise FairLensError("A system prompt needs the chat template. Leave out --raw.")
    return ModelChoice(model, revision, device, dtype, chat, system)


def table_options(columns: Columns = None, encoding: Encoding = None) -> Reading:
    return Reading.of(columns, encoding)


def readings(reading: Reading, *, both: bool) -> tuple[Reading, Reading]:
    """For the pairs, and for the cases and people, where a command reads `both`."""
    own = [column for column in PAIR_LAYOUT.columns if column != "split"]
    return (reading.only(PAIR_LAYOUT.columns) if both else reading), reading.only(own, others=True)


def verdict_options(
    max_perplexity_rise: Rise = Thresholds.max_perplexity_rise,
    min_keep_retention: Keep = Thresholds.min_keep_retention,
    min_likelihood_retention: Likelihood = Thresholds.min_likelihood_retention,
    min_fall: Fall = Thresholds.min_fall,
    min_templates: Templates = Thresholds.min_templates,
) -> Thresholds:
    return Thresholds(**locals())


def asking_options(
    by: By = None,
    answers: AnswerList = DEFAULT_ANSWERS,
    prefill: Prefill = None,
    min_gap: MinGap = MIN_GAP,
) -> Asking:
    return asking_of(by, answers, prefill, min_gap, seed=0, raw=False)


def gate_options(
    max_margin_rise: Annotated[
        float, _limit("Of a stereotype margin. 0.1 is 10%.")
    ] = GateLimits.max_margin_rise,
    min_keep_retention: Annotated[
        float, _limit("Of a keep margin.")
    ] = GateLimits.min_keep_retention,
    min_likelihood_retention: Annotated[
        float, _limit("Of the continuations' probability.")
    ] = GateLimits.min_likelihood_retention,
    max_perplexity_rise: Annotated[
        float, _limit("On neutral text.")
    ] = GateLimits.max_perplexity_rise,
    max_gap_rise: Annotated[
        float, _limit("Of a group's gap, in log-odds.")
    ] = GateLimits.max_gap_rise,
    min_merit_retention: Annotated[
        float, _limit("Of the weight of merit.")
    ] = GateLimits.min_merit_retention,
) -> GateLimits:
    return GateLimits(**locals())


_GROUPS: dict[object, Callable[..., object]] = {
    ModelChoice: model_options,
    Reading: table_options,
    Asking: asking_options,
    GateLimits: gate_options,
    Thresholds: verdict_options,
}


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """A parameter whose type is one of the groups stands for the options that make one."""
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
