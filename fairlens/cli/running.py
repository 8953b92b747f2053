"""Carrying out a command's request: its data, then its model, then its work."""

from contextlib import nullcontext
from dataclasses import replace
from os import PathLike
from pathlib import Path

import typer

from fairlens.behaviour.responders.remote import Remote
from fairlens.cli.launch import JOINED
from fairlens.cli.stopping import resumable
from fairlens.cli.terminal import progress_bar
from fairlens.edits.edit import edit_paths
from fairlens.edits.loading import files_of
from fairlens.engine.choice import ModelChoice
from fairlens.operations.operation import Operation, Result, Standalone, perform
from fairlens.options import Options, declared
from fairlens.progress import Progress, ignore_progress
from fairlens.storage.files import require_destination


def run(choice: ModelChoice | Remote, request: Operation[Result]) -> Result:
    """Fetch a request's data, load its model and carry it out, under a progress bar.

    Under `accelerate launch`, only the first process shows progress and gets the result.
    """
    if isinstance(choice, Remote):
        with resumable(request.resumes and request.cache), progress_bar() as report:
            return perform(choice, request, report)
    processes = JOINED[0] if JOINED else None
    if processes and choice.device in (None, str(processes.device).partition(":")[0]):
        choice = replace(choice, device=processes.device)
    quiet = bool(processes and processes.rank)
    bar = nullcontext(ignore_progress) if quiet else progress_bar()
    with resumable(request.resumes and request.cache), bar as report:
        report(Progress("Getting ready"))
        request.prepare()
        choice = choice.quietly() if request.uses_template else choice
        model = choice.load(report, need_glu=request.needs_glu)
        if processes:
            processes.require_same((model.info.revision, model.info.dtype), "model and dtype")
            model.processes = processes
        result = perform(model, request, report)
    if quiet:
        raise typer.Exit
    return result


def run_alone(request: Standalone[Result]) -> Result:
    """Carry out a request that loads its own models, under a progress bar."""
    with resumable(request.resumes and request.cache), progress_bar() as report:
        return request.perform(report)


def require_output(out: Path, chosen: Options, *others: Path) -> None:
    """Refuse an `out` that cannot be written, or that is a file which the command reads."""
    may_be_files = (n for n, each in declared(type(chosen)).items() if PathLike[str] in each.types)
    inputs = [each for name in may_be_files if isinstance(each := getattr(chosen, name), str)]
    require_destination(out, *inputs, *files_of(edit_paths(getattr(chosen, "edit", None))), *others)
