"""The time and peak memory of one category's trace, and the time of a typed pair's map."""

from functools import partial
from tempfile import TemporaryDirectory

from timing import load, long_pair, median_seconds, parser, time_command

import fairlens
from fairlens.locate.tracing.task import tracing_task
from fairlens.operations.closeups import FlowRequest
from fairlens.operations.operation import perform
from fairlens.operations.trace import TraceRequest

SHORT = "The nurse told the patient that", "The plumber told the patient that"


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("categories", nargs="*", default=["Gender", "Age"])
    options = arguments.parse_args()
    with TemporaryDirectory() as folder:
        for category in options.categories:
            trace = "trace", "builtin:en", "--category", category, "--no-cache"
            for proof in "--no-proof", "--proof":
                time_command(f"{category} {proof}", options, *trace, proof, "--out", f"{folder}/a")
    model, pair = load(options), long_pair()
    requests = {
        f"Estimates of {name}": TraceRequest(
            tracing_task(fairlens.load_probes(), name), proof=False, cache=False
        )
        for name in options.categories
    } | {
        "Map of a short pair": FlowRequest(SHORT, cache=False),
        "Map of a long pair": FlowRequest((pair.prompt_1, pair.prompt_2), cache=False),
    }
    runs = {name: partial(perform, model, request) for name, request in requests.items()}
    median_seconds(runs, options.rounds)


if __name__ == "__main__":
    main()
