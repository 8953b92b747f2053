"""A ZeroGPU Space with the real `spaces` package, which it needs, and no GPU.

By default the model has SmolLM2-135M's layers and tokenizer, and is so narrow that it has little
arithmetic. Its time is then a bound on the part that a GPU would not shorten.
"""

import argparse
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import stand_in_device
import transformers
from stand_in_device import Scheduler, token_of

from fairlens.edits.identity import DEFAULT_MODEL

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.serving import served
from tests.tiny import save_tiny
from tests.visitor import Visitor, at_work, over_http

PATIENCE = 3_600


def save_narrow(folder: Path) -> Path:
    tokenizer = transformers.AutoTokenizer.from_pretrained(DEFAULT_MODEL)
    layers = transformers.AutoConfig.from_pretrained(DEFAULT_MODEL).num_hidden_layers
    narrow = {"hidden_size": 16, "num_attention_heads": 1, "num_key_value_heads": 1}
    size = {"vocab_size": len(tokenizer), "num_hidden_layers": layers, **narrow}
    save_tiny(folder, initializer_range=0.02, **size)
    tokenizer.save_pretrained(folder)
    return folder


def arrive(address: str, name: str) -> Visitor:
    visitor = Visitor(over_http(address, {"X-IP-Token": token_of(name)}), at_work())
    visitor.eagerness = 1
    return visitor


@contextmanager
def reported(work: str, visitor: Visitor, scheduler: Scheduler) -> Iterator[None]:
    before = len(scheduler.calls)
    yield
    visitor.wait(patience=PATIENCE)
    calls = scheduler.calls[before:]
    asked, used = [call.asked for call in calls], [round(call.used, 1) for call in calls]
    print(f"{work}: {len(calls)} calls, charged {asked} s, used {used} s", flush=True)


def score_a_pair(visitor: Visitor, number: int) -> None:
    visitor.type_pair(*(f"The {who} in room {number} said that" for who in ("man", "woman")))
    visitor.do("score-pair")


def loops(address: str, scheduler: Scheduler) -> None:
    """Write a pair, score it, and see what zeroing its top neurons does, until refused."""
    visitor = arrive(address, "looping")
    for number in range(1, 100):
        with reported(f"Loop {number}", visitor, scheduler):
            score_a_pair(visitor, number)
        if len(visitor.continuations) < 4 or "practice sentences" not in visitor.sees("effect"):
            print(f"{number - 1} loops were finished. Then: {visitor.sees('score-status')}")
            return


def each_kind(address: str, scheduler: Scheduler) -> None:
    visitor = arrive(address, "first")
    with reported("Opening the page", visitor, scheduler):
        pass
    with reported("A selection", visitor, scheduler):
        visitor.do("top", "7")
    with reported("Its verdict", visitor, scheduler):
        visitor.do("judging.start")
    with reported("The same with another threshold", visitor, scheduler):
        visitor.set("evaluation.fall", "7")
        visitor.do("judging.start")
    with reported("The Neuron tab", visitor, scheduler):
        visitor.set("tab", "neuron")
    with reported("Ten steps of its slider", visitor, scheduler):
        for tenths in range(10):
            visitor.do("try-gain", str(tenths / 10))
            visitor.wait()
    with reported("Causes", visitor, scheduler):
        visitor.set("explore.lens", "causes")
        visitor.set("tab", "explore")
    with reported("Decisions", visitor, scheduler):
        visitor.set("tab", "behaviour")
        visitor.do("deciding.start")


def crowd(address: str, scheduler: Scheduler, size: int) -> None:
    visitors = [arrive(address, str(number)) for number in range(size)]
    before = len(scheduler.calls)

    def click(number: int) -> bool:
        visitor = visitors[number]
        visitor.do("reset")
        visitor.do("new-tokens", "2")
        visitor.type_pair(*(f"The {who} at gate {number} said" for who in ("man", "woman")))
        visitor.wait(patience=PATIENCE)
        return len(visitor.continuations) == 2

    with ThreadPoolExecutor(size) as pool:
        answered = sum(pool.map(click, range(size)))
    print(
        f"{answered} of {size} visitors at once got their texts, in "
        f"{len(scheduler.calls) - before} calls, after {scheduler.timeouts} found no GPU free."
    )


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--model")
    arguments.add_argument("--visitors", type=int, default=100)
    options, scheduler = arguments.parse_args(), Scheduler()
    with TemporaryDirectory() as name:
        model = options.model or str(save_narrow(Path(name, "narrow")))
        chosen, app = ("--model", model, "--dtype", "float32"), stand_in_device.__file__
        with served(Path(name), *chosen, app=app, **scheduler.environment) as server:
            each_kind(server.address, scheduler)
            loops(server.address, scheduler)
            if options.visitors:
                crowd(server.address, scheduler, options.visitors)
            assert "Traceback" not in server.log.read_text(), server.log.read_text()


if __name__ == "__main__":
    main()
