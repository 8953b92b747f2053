"""Running under `accelerate launch`, which starts the same command in several processes."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

import fairlens
from fairlens.cli.terminal import messages, progress_bar
from fairlens.progress import Reporter, ignore_progress

if TYPE_CHECKING:
    from fairlens.engine.model import Model

_SHARED = ("score", "evaluate", "sweep")


def join_processes(context: typer.Context) -> None:
    """Meet any other processes before anything can fail, so that none waits for one that did."""
    if "MASTER_ADDR" not in os.environ:
        return
    from accelerate.utils import get_cpu_distributed_information, parse_flag_from_env

    from fairlens.engine.distributed import joined

    launched, cpu = get_cpu_distributed_information(), parse_flag_from_env("ACCELERATE_USE_CPU")
    if launched.world_size == 1:
        if cpu:
            messages.print(
                "Note: without MPI, `accelerate launch --cpu` starts one process. For several, "
                "use --multi_gpu, which works on CPUs too."
            )
    elif context.invoked_subcommand in _SHARED:
        context.obj = context.with_resource(joined(cpu=cpu))
    elif launched.rank:
        raise typer.Exit


@contextmanager
def shared_work(context: typer.Context) -> Iterator[Reporter]:
    """Only the first process shows progress, and goes on to print and write the result."""
    if context.obj and context.obj.rank:
        yield ignore_progress
        raise typer.Exit
    with progress_bar() as report:
        yield report


def load_shared(
    context: typer.Context,
    name: str,
    revision: str | None,
    device: str | None,
    dtype: str | None,
    report: Reporter,
    need_glu: bool = True,
) -> Model:
    processes = context.obj
    if processes and device in (None, processes.device.partition(":")[0]):
        device = processes.device
    model = fairlens.load_model(
        name, revision=revision, device=device, dtype=dtype, need_glu=need_glu, progress=report
    )
    if processes:
        processes.require_same((model.info.revision, model.info.dtype), "model and dtype")
        model.processes = processes
    return model
