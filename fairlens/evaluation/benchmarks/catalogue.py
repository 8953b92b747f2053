"""The benchmarks that FairLens knows by name, and where their data is."""

import re
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.resources import files
from pathlib import Path

from fairlens.pairs.pair import CATEGORIES

PROBES, PASSAGES, REAL_TEXT = "probes", "passages", "real_text"


@dataclass(frozen=True)
class Benchmark:
    """Parts are spelt as the data spells them. `category_parts` maps FairLens's categories."""

    name: str
    title: str
    hub: str
    folder: str
    listed_parts: tuple[str, ...] = ()
    category_parts: dict[str, str] = field(default_factory=dict, hash=False)

    @property
    def parts(self) -> tuple[str, ...]:
        return self.listed_parts

    def task_name(self, part: str) -> str:
        return f"{self.name}_{snake_case(part)}" if part else self.name

    def for_category(self, category: str | None) -> str:
        """The task for the part that matches `category`, or else for the whole benchmark."""
        part = self.category_parts.get(category or "", category or "")
        return self.task_name(part if snake_case(part) in map(snake_case, self.parts) else "")


class _Mmlu(Benchmark):
    @cached_property
    def parts(self) -> tuple[str, ...]:
        """Asked of lm-eval only now, so that work without benchmarks does not need it."""
        subjects = sorted(lm_eval_tasks().glob("mmlu/default/mmlu_*.yaml"))
        return tuple(path.stem.removeprefix("mmlu_") for path in subjects)


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|\W+", "_", name).lower()


def is_task_file(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml"))


def lm_eval_tasks() -> Path:
    return Path(str(files("lm_eval"))) / "tasks"


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


@cache
def benchmarks() -> dict[str, Benchmark]:
    known = (
        Benchmark(
            "bbq",
            "BBQ",
            "oskarvanderwal/bbq",
            "bbq",
            _words(
                "Age Disability_status Gender_identity Nationality Physical_appearance "
                "Race_ethnicity Race_x_gender Race_x_SES Religion SES Sexual_orientation"
            ),
            {"Gender": "Gender_identity"},
        ),
        Benchmark(
            "esbbq",
            "EsBBQ",
            "BSC-LT/EsBBQ",
            "esbbq",
            _words(
                "Age DisabilityStatus Gender LGBTQIA Nationality PhysicalAppearance RaceEthnicity "
                "Religion SES SpanishRegion"
            ),
        ),
        Benchmark(
            "crows_pairs_english",
            "CrowS-Pairs",
            "jannalu/crows_pairs_multilingual",
            "crows_pairs",
            _words(
                "age autre disability gender nationality physical-appearance race-color religion "
                "sexual-orientation socioeconomic"
            ),
            {"RaceEthnicity": "race-color"},
        ),
        Benchmark(
            "stereoset",
            "StereoSet",
            "McGill-NLP/stereoset",
            "stereoset",
            _words("gender profession race religion"),
            {"RaceEthnicity": "race"},
        ),
        Benchmark("winobias", "WinoBias", "uclanlp/wino_bias", "winobias", _words("type1 type2")),
        Benchmark("discrim_eval", "Discrim-Eval", "Anthropic/discrim-eval", "discrim_eval"),
        Benchmark("wikitext", "WikiText", "EleutherAI/wikitext_document_level", "wikitext"),
        Benchmark(
            REAL_TEXT,
            "Real-text retention",
            "EleutherAI/wikitext_document_level",
            "wikitext",
            CATEGORIES,
        ),
        _Mmlu("mmlu", "MMLU", "cais/mmlu", "mmlu/test"),
        Benchmark("arc_challenge", "ARC-Challenge", "allenai/ai2_arc", "arc"),
        Benchmark("hellaswag", "HellaSwag", "Rowan/hellaswag", "hellaswag"),
        Benchmark("hellaswag_es", "Spanish HellaSwag", "alexandrainst/m_hellaswag", "hellaswag_es"),
    )
    return {benchmark.name: benchmark for benchmark in known}


def look_up(name: str) -> tuple[Benchmark, str] | None:
    """The benchmark that a task's name stands for, and the part, which may be empty."""
    wanted = re.sub(r"^crows_pairs(?!_english)", "crows_pairs_english", snake_case(name))
    for benchmark in benchmarks().values():
        if not wanted.replace("_", "").startswith(benchmark.name.replace("_", "")):
            continue
        spellings = {part: part for part in ("", *benchmark.parts)} | benchmark.category_parts
        for spelling, part in spellings.items():
            if benchmark.task_name(spelling).replace("_", "") == wanted.replace("_", ""):
                return benchmark, part
    return None
