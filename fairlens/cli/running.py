"""Carrying out a command's request: its data, then its model, then its work."""

from contextlib import nullcontext
from dataclasses import replace

import typer

from fairlens.cli.stopping import resumable
from fairlens.cli.terminal import progress_bar
from fairlens.engine.choice import ModelChoice
from fairlens.operations.operation import Operation, Result, perform
from fairlens.progress import Progress, ignore_progress


def run(context: typer.Context, choice: ModelChoice, request: Operation[Result]) -> Result:
    """Under `accelerate launch`, only the first process shows progress and gets the result."""
    processes = context.obj
    if processes and choice.device in (None, processes.device.partition(":")[0]):
        choice = replace(choice, device=processes.device)
    quiet = bool(processes and processes.rank)
    bar = nullcontext(ignore_progress) if quiet else progress_bar()
    with resumable(request.resumes and request.cache), bar as report:
        report(Progress("Getting ready"))
        request.prepare()
        model = choice.load(report, need_glu=request.needs_glu)
        if processes:
            processes.require_same((model.info.revision, model.info.dtype), "model and dtype")
            model.processes = processes
        result = perform(model, request, report)
    if quiet:
        raise typer.Exit
    return result
