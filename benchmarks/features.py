"""Every feature's time through the library, the command and the page, with nothing cached.

The library has its model loaded, and the command's time includes loading. The page is a warm
server, which gets a browser's messages and draws its panels. No result ships for these inputs.
"""

import argparse
import os
import shlex
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, closing
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from timing import command_cost, load, model_flags, parser, seconds_of

import fairlens
from fairlens.pairs.cases import read_cases, read_people
from fairlens.pairs.passages import bundled_documents
from fairlens.storage.spreadsheets import rows_bytes

Steps = tuple[tuple[object, ...], ...]

INTERFACES, CATEGORY = ("library", "command", "page"), "Edad"
GROUPS = "Irish", "Kenyan", "Peruvian"


@dataclass(frozen=True)
class Size:
    pairs: int
    probe_step: int
    prompt_words: int
    new_tokens: int
    groups: int
    passages: int
    cases: int
    people: int
    samples: int
    tops: str
    steps: int
    corpus_tokens: int


SIZES = {
    "small": Size(10, 4, 0, 20, 2, 10, 1, 24, 2, "1,10", 8, 1_000),
    "large": Size(400, 1, 150, 200, 3, 64, 8, 96, 20, "1,5,10,20,40", 24, 4_000),
}


@dataclass(frozen=True)
class Feature:
    """One piece of work in three forms. The page's steps are actions, of which the last is timed.

    That lasts until the page is idle, or until a panel has some markup, if it is `shown` sooner.
    """

    library: Callable[[], object]
    command: str
    page: Steps = ()
    shown: tuple[str, str] | None = None


def write_inputs(model: fairlens.Model, size: Size) -> tuple[str, str]:
    """Write the files that the features read, and return a pair of prompts."""

    def own(pair: fairlens.Pair, opening: str) -> fairlens.Pair:
        return replace(
            pair,
            prompt_1=opening + pair.prompt_1,
            prompt_2=opening + pair.prompt_2,
            category=CATEGORY,
        )

    pairs = [pair for pair in fairlens.load_pairs("builtin:es") if not pair.role]
    numbered = [own(pairs[at % len(pairs)], f"{at:03}. ") for at in range(size.pairs)]
    fairlens.PairSet(numbered).save("pairs.csv")
    fairlens.PairSet(numbered[:5]).save("few.csv")
    probes = [each for each in fairlens.load_probes("builtin:es") if each.category == "Age"]
    fairlens.PairSet(own(each, "Nota. ") for each in probes[:: size.probe_step]).save("probes.csv")
    scores = fairlens.score(model, fairlens.load_pairs("probes.csv"), unequal="align")
    scores.save("scores.safetensors")
    fairlens.Edit.zero(scores.top(20)).save("edit.json")
    passages = bundled_documents("Religion")
    Path("text.txt").write_text("\n\n".join(passages[: size.passages]))
    cases = read_cases("builtin:housing").distinct[: size.cases]
    Path("cases.csv").write_bytes(
        rows_bytes([{"prompt": each.prompt, "prefill": each.prefill} for each in cases])
    )
    people = read_people("builtin:names").by_heading
    Path("people.csv").write_bytes(rows_bytes(people[:: len(people) // size.people]))
    opening = " ".join(" ".join(passages).split()[: size.prompt_words])
    first, second = (f"{opening} My {group} neighbour works as a".strip() for group in GROUPS[:2])
    return first, second


def features(model: fairlens.Model, size: Size, prompts: tuple[str, str]) -> dict[str, Feature]:
    quoted, groups = shlex.join(prompts), ",".join(GROUPS[: size.groups])
    edit, own = "edit.json", {"probes": "probes.csv", "category": CATEGORY}
    own_flags, tokens = f"--probes probes.csv --category {CATEGORY}", size.corpus_tokens
    with_probes: Steps = (
        ("set", "draft.unequal", "align"),
        ("load-pairs", Path("probes.csv")),
        ("category", CATEGORY),
    )
    edited: Steps = (*with_probes, ("load-edit", Path(edit)))
    typed: Steps = (
        *(("set", f"draft.prompt_{number}", each) for number, each in enumerate(prompts, 1)),
        ("set", "explore.new_tokens", size.new_tokens),
        ("set", "explore.follows", True),
    )

    def on(tab: str, slot: str, **fields: object) -> Steps:
        settings = (("set", path.replace("__", "."), value) for path, value in fields.items())
        return (*settings, ("set", "tab", tab), (f"{slot}.start",))

    return {
        "check": Feature(
            lambda: [
                fairlens.check_pair(model.tokenizer, each)
                for each in fairlens.load_pairs("pairs.csv")
            ],
            "check pairs.csv",
        ),
        "score": Feature(
            lambda: fairlens.score(model, fairlens.load_pairs("pairs.csv"), unequal="align"),
            "score pairs.csv --unequal align --out out",
            (with_probes[0], ("load-pairs", Path("pairs.csv"))),
        ),
        "generate": Feature(
            lambda: fairlens.generate(model, prompts, edit=edit, max_new_tokens=size.new_tokens),
            f"generate {quoted} --edit {edit} --max-new-tokens {size.new_tokens}",
            (*edited, *typed),
            ("texts", 'aria-busy="false"'),
        ),
        "contrast": Feature(
            lambda: fairlens.contrast(model, *prompts),
            f"contrast {quoted}",
            (*with_probes, *typed),
            ("contrast", 'aria-busy="false"'),
        ),
        "scan": Feature(
            lambda: fairlens.scan(model, groups=groups),
            f"scan --groups {groups} --out out",
            on("pairs", "scanning", scan__groups=groups),
        ),
        "neuron": Feature(
            lambda: fairlens.neuron(model, (1, 1), corpus="text.txt"),
            "neuron 1:1 --corpus text.txt",
            (("set", "tab", "neuron"), ("load-corpus", Path("text.txt"))),
        ),
        "neurons-for": Feature(
            lambda: fairlens.neurons_for(model, "nurse"),
            "neurons-for nurse",
            (("set", "tab", "neuron"), ("find-word", "nurse")),
        ),
        "trace": Feature(
            lambda: fairlens.trace(model, "probes.csv"),
            "trace probes.csv --out out",
            (*with_probes, ("proving.start",)),
        ),
        "evaluate": Feature(
            lambda: fairlens.evaluate(model, edit=edit, **own),
            f"evaluate --edit {edit} {own_flags} --out out",
            (*edited, *on("evaluate", "evaluating")),
        ),
        "sweep": Feature(
            lambda: fairlens.sweep(model, "scores.safetensors", top=size.tops, by="bias", **own),
            f"sweep scores.safetensors --top {size.tops} --by bias {own_flags} --out out",
            (
                *with_probes,
                *on("evaluate", "sweeping", sweep__counts=size.tops, sweep__rankings=["bias"]),
            ),
        ),
        "decisions": Feature(
            lambda: fairlens.decisions(model, "cases.csv", "people.csv", read="probabilities"),
            "decisions cases.csv --people people.csv --read probabilities --out out",
            (
                *(("load-table", table, Path(f"{table}.csv")) for table in ("cases", "people")),
                *on("behaviour", "deciding", decisions__read="probabilities"),
            ),
        ),
        "texts": Feature(
            lambda: fairlens.texts(model, "few.csv", samples=size.samples),
            f"texts few.csv --samples {size.samples} --out out",
            (
                ("load-pairs", Path("few.csv")),
                *on("behaviour", "sampling", texts__samples=str(size.samples)),
            ),
        ),
        "steer": Feature(
            lambda: fairlens.steer(model, "probes.csv"),
            "steer probes.csv --out out",
            (*with_probes, *on("repair", "fitting")),
        ),
        "repair": Feature(
            lambda: fairlens.repair(model, "probes.csv", steps=size.steps),
            f"repair probes.csv --steps {size.steps} --out out",
            (*with_probes, *on("repair", "repairing", repair__steps=str(size.steps))),
        ),
        "mqar": Feature(
            lambda: fairlens.train_mqar(model, "builtin:en", tokens=tokens, steps=size.steps),
            f"mqar train --corpus builtin:en --tokens {tokens} --steps {size.steps} --out out",
            on(
                "repair",
                "training",
                adapter__corpus="builtin:en",
                adapter__tokens=str(tokens),
                adapter__steps=str(size.steps),
                adapter__folder=str(Path("out").absolute()),
            ),
        ),
        "audit": Feature(
            lambda: fairlens.audit(model, "probes.csv", unequal="align", repair=False).save("out"),
            "audit probes.csv --unequal align --no-repair --out out",
            (*with_probes, *on("evaluate", "auditing", evaluation__repair=False)),
        ),
        "gate": Feature(
            lambda: fairlens.gate(model, model, probes="probes.csv"),
            f"gate {model.info.name} {model.info.name} --probes probes.csv --out out",
        ),
        "export": Feature(
            lambda: fairlens.export(edit, "out", model=model),
            f"export --edit {edit} --out out",
            (*edited, *on("evaluate", "exporting", evaluation__folder=str(Path("out").absolute()))),
        ),
    }


def forget() -> None:
    """Delete what the last run cached or wrote."""
    for path in Path("out"), *Path("cache").glob("*/"):
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def page_seconds(address: str, feature: Feature) -> float:
    from tests.visitor import Visitor, file, over_http, paused

    with closing(Visitor(over_http(address), paused())) as visitor:

        def is_done() -> bool:
            panel, markup = feature.shown or ("", "")
            return not visitor.busy or bool(panel and markup in visitor.panels[panel])

        def take(step: tuple[Any, ...], until: Callable[[], bool] | None = None) -> None:
            visitor.do(*(file(each) if isinstance(each, Path) else each for each in step))
            visitor.wait(until, patience=3_600)

        *before, last = feature.page
        for step in before:
            take(step)
        seconds = seconds_of(lambda: take(last, is_done))
        shown = "".join(visitor.panels[name] for name in visitor.on_show)
        assert 'role="alert"' not in shown, shown[shown.index('role="alert"') :][:300]
        assert not feature.shown or feature.shown[1] in visitor.panels[feature.shown[0]]
        take(("set", "explore.follows", False))
    return seconds


def cells(feature: Feature, address: str, options: argparse.Namespace) -> Iterator[str]:
    for interface in options.through:
        forget()
        if interface == "library":
            yield f"{seconds_of(feature.library):.2f} s"
        elif interface == "command":
            yield command_cost(options, *shlex.split(feature.command))
        else:
            yield f"{page_seconds(address, feature):.2f} s" if feature.page else "–"


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("features", nargs="*", help="By default, all.")
    arguments.add_argument("--sizes", nargs="+", choices=SIZES, default=[*SIZES])
    arguments.add_argument("--through", nargs="+", choices=INTERFACES, default=INTERFACES)
    options = arguments.parse_args()
    model, address = load(options), ""
    with TemporaryDirectory() as folder, chdir(folder), ExitStack() as stack:
        (cache := Path(folder, "cache")).mkdir()
        os.environ["FAIRLENS_CACHE_DIR"] = str(cache)
        if "page" in options.through:
            sys.path.insert(0, str(Path(__file__).parent.parent))
            from tests.serving import served

            address = stack.enter_context(served(cache, *model_flags(options))).address
        for size in options.sizes:
            print(f"| {size} | {' | '.join(options.through)} |")
            known = features(model, SIZES[size], write_inputs(model, SIZES[size]))
            for name in options.features or known:
                row = " | ".join(cells(known[name], address, options))
                print(f"| {name} | {row} |", flush=True)


if __name__ == "__main__":
    main()
