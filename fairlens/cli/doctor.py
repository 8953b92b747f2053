"""`fairlens doctor`."""

from dataclasses import asdict
from typing import Annotated

import typer

import fairlens
from fairlens.cli import options
from fairlens.cli.terminal import one_line, output, print_json, progress_bar
from fairlens.engine.choice import ModelChoice

_GIGABYTE = 1e9


def doctor(
    load: Annotated[
        bool | None,
        typer.Option(
            help="Fetch and load the weights, to check the shortcuts. By default, only if they "
            "are on this machine and need at most 2 GB.",
            show_default=False,
        ),
    ] = None,
    as_json: options.Json = False,
    *,
    model: ModelChoice,
) -> None:
    """Say what FairLens can do with a model, the memory it needs, and which shortcuts are off.

    It exits 0 whatever it finds, and --json prints a Diagnosis.
    """
    with progress_bar():
        found = fairlens.doctor(
            model.name,
            revision=model.revision,
            device=model.device,
            dtype=model.dtype,
            system=model.system,
            load=load,
        )
    if as_json:
        print_json(asdict(found))
        return
    weights, scoring, free = (
        f"{count / _GIGABYTE:,.1f} GB"
        for count in (found.weight_bytes, found.scoring_bytes, found.free_bytes)
    )
    output.print(
        one_line(found.model + f", a LoRA for {found.base}" * bool(found.base)), style="bold"
    )
    millions = f"{found.parameters / 1e6:,.0f} million parameters"
    output.print(f"  Model:     {found.architecture}, {millions}, {found.size}")
    output.print(f"  Device:    {found.device}, because {found.device_reason}")
    output.print(f"  Precision: {found.dtype}, because {found.dtype_reason}")
    output.print(
        f"  Memory:    about {weights} to run, and {scoring} more to score; {free} is free"
    )
    output.print("FairLens can", style="bold")
    for ability, obstacle in found.obstacles.items():
        output.print(one_line(f"  no   {ability}: {obstacle}" if obstacle else f"  yes  {ability}"))
    output.print("Shortcuts, which change only the speed", style="bold")
    on = "on  " if found.checked else "?   "
    for name, reason in found.shortcuts.items():
        output.print(one_line(f"  off  {name}: {reason}" if reason else f"  {on} {name}"))
    if not found.checked and None in found.shortcuts.values():
        output.print("  Those marked ? are checked as the weights load. Add --load to see that.")
