"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

_MODEL = "Model"

Pairs = Annotated[
    str, typer.Argument(metavar="PAIRS", help="A file, builtin:en, builtin:es or hf:owner/name.")
]
ModelName = Annotated[
    str, typer.Option("--model", help="A hub id or a folder.", rich_help_panel=_MODEL)
]
Revision = Annotated[
    str | None, typer.Option(help="A branch, tag or commit on the hub.", rich_help_panel=_MODEL)
]
Device = Annotated[
    str | None,
    typer.Option(
        help="cuda, cuda:N, mps or cpu. Default: the first found.", rich_help_panel=_MODEL
    ),
]
Dtype = Annotated[
    str | None,
    typer.Option(
        help="float32, bfloat16 or float16. Default: bfloat16 on CUDA, else float32.",
        rich_help_panel=_MODEL,
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ScoreFile = Annotated[Path, typer.Argument(metavar="SCORES", help="A file from `fairlens score`.")]
Category = Annotated[str | None, typer.Option(help="Needed if there are several.")]
DataDir = Annotated[
    Path | None, typer.Option(help="A folder of benchmarks to use in place of the hub's.")
]
