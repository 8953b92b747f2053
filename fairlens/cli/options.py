"""The flags that only the command line has: which model to load, and what to do with a result."""

from pathlib import Path
from typing import Annotated

import typer

from fairlens.edits.identity import DEFAULT_MODEL
from fairlens.engine.choice import ModelChoice
from fairlens.errors import FairLensError
from fairlens.storage.files import MEGABYTE, decode_text, read_bytes

_MODEL = "Model"

ModelName = Annotated[
    str,
    typer.Option(
        "--model", help="A hub id or a folder, of a model or a LoRA.", rich_help_panel=_MODEL
    ),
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
UseChat = Annotated[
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
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
DataDir = Annotated[
    Path | None,
    typer.Option(metavar="FOLDER", help="A folder of benchmark data to use in place of the hub's."),
]
Overwrite = Annotated[bool, typer.Option(help="Replace an earlier result in the folder.")]
FailOnVerdict = Annotated[
    str,
    typer.Option(
        metavar="OUTCOMES",
        help="Exit 1 on any of these: damaged, worse, inconclusive or, for an audit of cases, "
        "differs.",
    ),
]
FailOnDiffers = Annotated[
    str,
    typer.Option(metavar="differs", help="Exit 1 on a difference, and 2 if there is no finding."),
]


def model_options(
    model: ModelName = DEFAULT_MODEL,
    revision: Revision = None,
    device: Device = None,
    dtype: Dtype = None,
    chat: UseChat = None,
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
