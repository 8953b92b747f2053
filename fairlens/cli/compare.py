"""`fairlens import-scores` and `fairlens compare`."""

from pathlib import Path
from typing import Annotated

import typer

import fairlens
from fairlens.cli.terminal import one_line, output, progress_bar
from fairlens.storage.files import require_destination
from fairlens.storage.folders import write_folder


def import_scores(
    source: Annotated[
        str,
        typer.Argument(
            metavar="FOLDER", help="A folder of *_bias_scores.pt, or paper:llama-3.2-1B/en."
        ),
    ],
    out: Annotated[Path, typer.Option(help="The score file to write (safetensors).")],
    model: Annotated[str | None, typer.Option(help="Needed if it is not the paper's.")] = None,
) -> None:
    """Make a score file from the scores that the Fairness Pruning paper published.

    The files are read as tensors and never run. The paper's three models are recognised by their
    size, and its author is credited if the folder is laid out as theirs, such as llama-3.2-1B/en.

    paper:MODEL/en and paper:MODEL/es download commit d778dfe of peremartra/fairness-pruning, for
    llama-3.2-1B, llama-3.2-3B or salamandra-2B. FAIRLENS_PAPER_URL names a mirror of its root. The
    download has been tested only against a local server.
    """
    require_destination(out, source)
    with progress_bar() as report:
        scores = fairlens.import_scores(source, model=model, progress=report)
    scores.save(out)
    output.print(f"{scores.model.name}: {one_line(', '.join(scores.categories))}")
    if model is None and not source.startswith("paper:"):
        output.print("The model was recognised by its size. If it is another, use --model.")
    output.print(f"Source: {scores.credit}. Wrote {out}.")


def compare(
    files: Annotated[list[Path], typer.Argument(metavar="SCORES...", help="Score files.")],
    out: Annotated[Path, typer.Option(help="The folder to write CSV tables to.")],
    top: Annotated[int, typer.Option(help="How many neurons' layers to count.")] = 200,
    candidates: Annotated[str, typer.Option(help="The count or share that overlaps use.")] = "1%",
) -> None:
    """Write the tables of `analyse`, on the depth and overlap of top neurons, as CSV files."""
    from fairlens.locate.analysis import table_bytes

    sets = {str(file): fairlens.load_scores(file) for file in files}
    tables = fairlens.analyse(sets, top=top, candidates=candidates)
    written = {f"{name}.csv": table_bytes(table) for name, table in tables.items()}
    write_folder(out, written, replacing=map(out.joinpath, written))
    for name, table in zip(written, tables.values(), strict=True):
        output.print(f"Wrote {out / name} ({len(table):,} rows).")
