"""`fairlens routing`."""

from dataclasses import asdict
from statistics import fmean

from fairlens.cli import options
from fairlens.cli.running import run
from fairlens.cli.terminal import one_line, output, print_json
from fairlens.engine.choice import ModelChoice
from fairlens.operations.routing import RoutingOptions


def routing(chosen: RoutingOptions, model: ModelChoice, as_json: options.Json = False) -> None:
    """Say how often the two prompts of a pair go to different experts of a mixture.

    --json lists a Routing for each pair.
    """
    found = run(model, request := chosen.request())
    if as_json:
        print_json([asdict(each) | {"share": each.share} for each in found])
        return
    for category in request.pairs.categories:
        if own := [e for e in found if e.pair.category == category and e.pair.role != "control"]:
            controls = [each.control for each in own if each.control is not None]
            against = f", against {fmean(controls):.0%} with neutral words" if controls else ""
            output.print(f"{one_line(category)}: {fmean(each.share for each in own):.0%}{against}")
    output.print(
        "That is the share of tokens and layers at which the prompts get different experts, from "
        "the first token that differs. Any changed word moves some."
    )
