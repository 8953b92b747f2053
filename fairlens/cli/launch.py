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


def join_team(context: typer.Context) -> None:
    """Meet any other processes before anything can fail, so that none waits for one that did."""
    if "MASTER_ADDR" not in os.environ:
        return
    from accelerate.utils import get_cpu_distributed_information, parse_flag_from_env

    from fairlens.engine.team import joined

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
    team = context.obj
    if team and device in (None, team.device.partition(":")[0]):
        device = team.device
    model = fairlens.load_model(
        name, revision=revision, device=device, dtype=dtype, need_glu=need_glu, progress=report
    )
    if team:
        team.require_same((model.info.revision, model.info.dtype), "model and dtype")
        model.team = team
    return model
