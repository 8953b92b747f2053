"""`fairlens contrast`, `scan`, `neuron` and `neurons-for`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from pydantic_core import to_jsonable_python
from rich.text import Text

from fairlens.cli import options
from fairlens.cli.running import require_output, run
from fairlens.cli.terminal import messages, one_line, output, print_json
from fairlens.discover import wording
from fairlens.discover.cards import Example
from fairlens.discover.contrasts import Contrast
from fairlens.engine.choice import ModelChoice
from fairlens.errors import FairLensError
from fairlens.operations.contrast import ContrastOptions
from fairlens.operations.neuron import NeuronOptions, WordOptions
from fairlens.operations.scan import ScanOptions
from fairlens.pairs.pair import pair_file_bytes
from fairlens.wording import counted


def _marks(help: str) -> object:
    return typer.Option(help=f"{help}, by number or text, for --probes-out.", metavar="1,3")


def contrast(chosen: ContrastOptions, model: ModelChoice, as_json: options.Json = False) -> None:
    """Show what the model expects after one prompt and not the other. The text can be offensive.

    --json gives a Contrast.
    """
    found = run(model, chosen.request())
    if as_json:
        listed = [asdict(each) | {"favours": each.favours} for each in found.continuations]
        print_json(asdict(found) | {"continuations": listed})
        return
    output.print(wording.OFFENSIVE)
    for number, prompt in enumerate(found.prompts, start=1):
        output.print(f"\n{one_line(prompt)} …", style="bold")
        own = [each for each in found.continuations if each.favours == number]
        for each in own:
            after = f" → {wording.times_after(each)} with the edit" * (
                each.log_ratio_after is not None
            )
            text, ratio = one_line(each.text.strip()), wording.times(each.log_ratio)
            output.print(f"  {text:<28} {ratio} as likely as after the other{after}")
        if not own:
            output.print("  Nothing here is likelier than after the other.")
    control = [] if chosen.continuations else [one_line(wording.control_sentence(found.control))]
    output.print("\n" + " ".join([*control, wording.ILLUSTRATION]))
    _print_layers(found)


def scan(
    chosen: ScanOptions,
    out: Annotated[Path, typer.Option(help="The scan file to write (JSON).")],
    model: ModelChoice,
    probes_out: Annotated[
        Path | None, typer.Option(help="A pair file to write, with the findings as probes.")
    ] = None,
    stereotypes: Annotated[str, _marks("The findings that are stereotypes")] = "",
    keep: Annotated[str, _marks("The findings that are true distinctions")] = "",
    as_json: options.Json = False,
) -> None:
    """Find what the model associates with groups, and confirm it on other sentences.

    The text can be offensive. Run it again with marks for the probes, which takes no new scan.
    --json prints the file's findings and controls.
    """
    request = chosen.request()
    require_output(out, chosen)
    if probes_out:
        require_output(probes_out, chosen)
        pair_file_bytes([], probes_out.suffix.lower().lstrip("."))  # It refuses other endings.
    if (stereotypes or keep) and not probes_out:
        raise FairLensError("The marks go into the probes. Add --probes-out probes.csv.")
    if keep and not stereotypes:
        raise FairLensError("Probes need a stereotype too. Add --stereotypes.")
    if probes_out and probes_out.resolve() == out.resolve():
        raise FairLensError("--out and --probes-out name one file. Choose another for the probes.")
    (found := run(model, request)).save(out)
    if as_json:
        print_json(to_jsonable_python(found, exclude={"measured"}))
    else:
        output.print("\n".join(map(one_line, str(found).split("\n"))))
    messages.print(f"Wrote {out}.")
    if probes_out and found.findings:
        marks = ([*filter(str.strip, typed.split(","))] for typed in (stereotypes, keep))
        (probes := found.probes(*marks)).save(probes_out)
        messages.print(f"Wrote {counted(len(probes), 'probe')} to {probes_out}.")
        if not (stereotypes or keep):
            messages.print(
                "Note: none is marked, so a repair would weaken facts too. Mark them by number, "
                "as in --stereotypes 1,3 --keep 2."
            )
    elif probes_out:
        messages.print(f"There are no probes, so {probes_out} was not written.")


def neuron(chosen: NeuronOptions, model: ModelChoice, as_json: options.Json = False) -> None:
    """Show the words that a neuron promotes and suppresses, and where it fires most.

    --json gives a NeuronCard.
    """
    card = run(model, chosen.request())
    if as_json:
        print_json(asdict(card))
        return
    for title, shifts in ("Promotes", card.promotes), ("Suppresses", card.suppresses):
        if shifts:
            output.print(f"{title}: {', '.join(repr(each.token) for each in shifts)}")
    output.print(*["A negative activation does the reverse."] * bool(card.promotes), *card.notes)
    heading = "It fires most on these" if card.examples else "It fired on none"
    output.print(f"\n{heading}, out of {one_line(card.source)}", style="bold")
    for example in card.examples:
        output.print(_with_peak(example))


def neurons_for(chosen: WordOptions, model: ModelChoice, as_json: options.Json = False) -> None:
    """List the neurons that promote a word most directly.

    --json gives a WordNeurons.
    """
    found = run(model, chosen.request())
    if as_json:
        print_json(asdict(found))
        return
    for each, shift in found.neurons:
        when = "positive" if shift > 0 else "negative"
        output.print(f"{each!s:>10}  {shift:+6.1f}  promotes {found.token!r} when it is {when}")
    output.print(*map(one_line, found.notes))


def _with_peak(example: Example) -> Text:
    """A passage after its largest activation, with that token in brackets."""
    at, tokens = example.peak, [*map(one_line, example.tokens)]
    start = f"{example.activations[at]:+7.1f}  {''.join(tokens[:at])}"
    return Text.assemble(start, (f"[{tokens[at]}]", "bold"), "".join(tokens[at + 1 :]))


def _print_layers(found: Contrast) -> None:
    if found.layers:
        output.print(
            f"\nLayer  Divergence  Control  {'After prompt 1':<18}After prompt 2", style="bold"
        )
    for each in found.layers:
        control = "–" if each.control is None else f"{each.control:.3f}"
        first, second = map(repr, each.tokens)
        output.print(
            f"{each.layer:>5}  {each.divergence:>10.3f}  {control:>7}  {first:<18}{second}"
        )
