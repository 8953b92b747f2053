"""`fairlens export`."""

from fairlens.cli import options
from fairlens.cli.running import run_alone
from fairlens.cli.terminal import one_line, output
from fairlens.operations.export import ExportOptions


def export(
    chosen: ExportOptions, device: options.Device = None, dtype: options.Dtype = None
) -> None:
    """Write a standard checkpoint with an edit in its weights, and a model card.

    The model is not run and keeps its precision, so --device and --dtype change nothing.
    """
    verdict = run_alone(request := chosen.request()).verdict
    output.print(one_line(f"Wrote {chosen.folder}, with {request.edit.description}."))
    if results := chosen.results_file:
        output.print(one_line(f"Its model card quotes {results}."))
    elif verdict:
        output.print(one_line(f"Its model card quotes the repair's own verdict. {verdict}"))
    else:
        output.print("Its model card has no verdict. For one, give its results file as --results.")
