"""Running under `accelerate launch`, which starts the same command in several processes."""

import os
from typing import TYPE_CHECKING

import typer

from fairlens.cli.terminal import messages

if TYPE_CHECKING:
    from fairlens.engine.distributed import Processes

_SHARED = ("score", "evaluate", "sweep")

# The processes that share the running command's work, if there are several.
JOINED: list["Processes"] = []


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
        # Without a port, accelerate and torchrun would both take this one.
        os.environ.setdefault("MASTER_PORT", "29500")
        place = launched.rank, launched.world_size, launched.local_rank
        JOINED.append(context.with_resource(joined(*place, cpu=cpu)))
        context.call_on_close(JOINED.clear)
    elif launched.rank:
        raise typer.Exit
