"""The seconds that a ZeroGPU call would reserve, against those that its work takes on this GPU.

As there, each request gets a forked worker, which has to start CUDA and be sent the weights. The
exit status is 1 if any takes longer than it reserved.
"""

import multiprocessing
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from timing import parser

import fairlens
from fairlens.engine.choice import ModelChoice
from fairlens.evaluation.effect import practice
from fairlens.jobs.durations import seconds_for
from fairlens.jobs.forking import load_for_workers
from fairlens.locate.signed import stereotype_probes
from fairlens.operations import closeups
from fairlens.operations.effect import EffectRequest
from fairlens.operations.generate import GenerateRequest
from fairlens.operations.operation import Operation, served_steps
from fairlens.operations.signed import SignedRequest
from fairlens.operations.trace import TraceRequest

CATEGORY = "Religion"


def requests_of(model: fairlens.Model) -> dict[str, Operation[Any]]:
    """Those that a Space serves."""

    def made(function: Any, *arguments: Any, **options: Any) -> Any:
        return function.options(*arguments, **options).request()

    pairs, probes = fairlens.load_pairs("builtin:en"), fairlens.load_probes("builtin:en")
    prompts, neuron = (pairs[0].prompt_1, pairs[0].prompt_2), fairlens.Neuron(1, 1)
    edit = fairlens.Edit.zero([(layer, 1) for layer in range(model.info.layers)])
    return {
        "Scoring a pair": made(fairlens.score, pairs[:1]),
        "Scoring the bundled pairs": made(fairlens.score, pairs),
        "Four texts and their cost": GenerateRequest(prompts, edit),
        "An estimate": EffectRequest(edit, practice(probes, CATEGORY, ())),
        "A verdict": made(fairlens.evaluate, edit=edit, category=CATEGORY),
        "Signed scores": SignedRequest(stereotype_probes(probes, CATEGORY)),
        "Tracing": TraceRequest(made(fairlens.trace, category=CATEGORY).tasks[0], proof=False),
        "A pair's map": closeups.FlowRequest(prompts),
        "A neuron": closeups.ProfileRequest(model.info.name, neuron, prompts),
        "A contrast": made(fairlens.contrast, *prompts, edit=edit),
        "A scan of two groups": made(fairlens.scan, groups="old, young", cache=False),
        "A card": made(fairlens.neuron, neuron, cache=False),
        "Decisions": made(fairlens.decisions),
    }


def work(model: fairlens.Model, device: str, request: Operation[Any]) -> None:
    # The OpenMP threads of the thread that forked are gone, so `spaces` also takes a new one.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(model.move_to, device).result()
        thread.submit(list, served_steps(model, request)).result()


def main() -> None:
    # `spaces` too answers whether there is a GPU without starting its driver.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    options = parser(__doc__).parse_args()
    model = load_for_workers(ModelChoice(options.model, dtype=options.dtype).quietly())
    on_device, enough = replace(model, info=replace(model.info, device=options.device)), True
    for name, request in requests_of(model).items():
        request.prepare()
        reserved, start = seconds_for(on_device, [request.workload(model)]), time.perf_counter()
        arguments = model, options.device, request
        worker = multiprocessing.get_context("fork").Process(target=work, args=arguments)
        worker.start()
        worker.join()
        print(f"{name}: {(took := time.perf_counter() - start):.1f} s of {reserved} s")
        enough &= not worker.exitcode and (took <= reserved or options.device == "cpu")
    sys.exit(not enough)


if __name__ == "__main__":
    main()
