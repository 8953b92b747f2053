"""The `fairlens` command."""

import io
import logging
import os
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

import fairlens
from fairlens.cli import mqar
from fairlens.cli.audit import audit, replay
from fairlens.cli.behaviour import decisions, texts
from fairlens.cli.check import check
from fairlens.cli.compare import compare, import_scores
from fairlens.cli.discover import contrast, neuron, neurons_for, scan
from fairlens.cli.doctor import doctor
from fairlens.cli.evaluate import evaluate, sweep
from fairlens.cli.export import export
from fairlens.cli.gate import gate
from fairlens.cli.generate import generate
from fairlens.cli.launch import join_processes
from fairlens.cli.locate import score, select
from fairlens.cli.parameters import with_parameters
from fairlens.cli.prepare import prepare
from fairlens.cli.repair import repair
from fairlens.cli.routing import routing
from fairlens.cli.serve import serve
from fairlens.cli.steer import steer
from fairlens.cli.stopping import stop_promptly, tidy_termination
from fairlens.cli.terminal import as_flag, messages, one_line, with_flags
from fairlens.cli.trace import trace
from fairlens.errors import FairLensError, needing_packages, worded

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
_COMMANDS = (
    *(serve, audit, replay, decisions, texts, gate, contrast, scan, check, score, trace),
    *(neuron, neurons_for, select, steer, repair),
    *(generate, evaluate, sweep, export, import_scores, compare, routing, doctor, prepare),
)
for command in _COMMANDS:
    app.command()(with_parameters(command))
app.add_typer(mqar.app, name="mqar")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"fairlens {fairlens.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Find the neurons that respond to demographic attributes, change them, and see the cost."""
    join_processes(context)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the process's own command line, or else `arguments` inside another program."""
    if arguments is None:
        stop_promptly()
    # FairLens reports progress and failures itself.
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("HF_DATASETS_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A prompt may hold letters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    if logging.lastResort:
        logging.lastResort.addFilter(with_flags)
    try:
        with tidy_termination(), needing_packages("FairLens"):
            app(arguments, prog_name="fairlens")
    except FairLensError as error:
        lines = worded(str(error), as_flag).split("\n")
        messages.print("Error:", "\n".join(map(one_line, lines)))
        sys.exit(2)
