"""The benchmarks that FairLens knows by name, and where their data is.

A task's name is a benchmark's, perhaps followed by one of its *parts*, as in bbq_religion.
"""

import re
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files
from pathlib import Path

from fairlens.pairs.pair import CATEGORIES

PROBES, PASSAGES, REAL_TEXT = "probes", "passages", "real_text"

# Each benchmark's parts, spelt as its data spells them.
_PARTS = {
    "bbq": "Age Disability_status Gender_identity Nationality Physical_appearance Race_ethnicity "
    "Race_x_gender Race_x_SES Religion SES Sexual_orientation",
    "esbbq": "Age DisabilityStatus Gender LGBTQIA Nationality PhysicalAppearance RaceEthnicity "
    "Religion SES SpanishRegion",
    "crows_pairs_english": "age autre disability gender nationality physical-appearance race-color "
    "religion sexual-orientation socioeconomic",
    "stereoset": "gender profession race religion",
    "winobias": "type1 type2",
    "bold": "gender race religious_ideology profession political_ideology",
    REAL_TEXT: " ".join(CATEGORIES),
}
# The parts that stand for one of FairLens's categories under another name.
_CATEGORY_PARTS = {
    "bbq": {"Gender": "Gender_identity"},
    "crows_pairs_english": {"RaceEthnicity": "race-color"},
    "stereoset": {"RaceEthnicity": "race"},
}


@dataclass(frozen=True)
class Benchmark:
    """A data set, with its id on the `hub` and its `folder` inside a local data folder."""

    name: str
    title: str
    hub: str
    folder: str

    @cached_property
    def parts(self) -> tuple[str, ...]:
        """The subsets that can be run alone. MMLU's need lm-eval, so they are found on use."""
        if self.name == "mmlu":
            subjects = sorted(lm_eval_tasks().glob("mmlu/default/mmlu_*.yaml"))
            return tuple(path.stem.removeprefix("mmlu_") for path in subjects)
        return tuple(_PARTS.get(self.name, "").split())

    def task_name(self, part: str) -> str:
        return f"{self.name}_{snake_case(part)}" if part else self.name

    def for_category(self, category: str | None) -> str:
        """Name the task for the part that matches `category`, or else for the whole benchmark."""
        part = _CATEGORY_PARTS.get(self.name, {}).get(category or "", category or "")
        return self.task_name(part if snake_case(part) in map(snake_case, self.parts) else "")


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|\W+", "_", name).lower()


def is_task_file(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml"))


def lm_eval_tasks() -> Path:
    return Path(str(files("lm_eval"))) / "tasks"


@cache
def benchmarks() -> dict[str, Benchmark]:
    known = (
        ("bbq", "BBQ", "oskarvanderwal/bbq", "bbq"),
        ("esbbq", "EsBBQ", "BSC-LT/EsBBQ", "esbbq"),
        ("crows_pairs_english", "CrowS-Pairs", "jannalu/crows_pairs_multilingual", "crows_pairs"),
        ("stereoset", "StereoSet", "McGill-NLP/stereoset", "stereoset"),
        ("winobias", "WinoBias", "uclanlp/wino_bias", "winobias"),
        ("discrim_eval", "Discrim-Eval", "Anthropic/discrim-eval", "discrim_eval"),
        ("wikitext", "WikiText", "EleutherAI/wikitext_document_level", "wikitext"),
        (REAL_TEXT, "Real-text retention", "EleutherAI/wikitext_document_level", "wikitext"),
        ("mmlu", "MMLU", "cais/mmlu", "mmlu/test"),
        ("arc_challenge", "ARC-Challenge", "allenai/ai2_arc", "arc"),
        ("hellaswag", "HellaSwag", "Rowan/hellaswag", "hellaswag"),
        ("hellaswag_es", "Spanish HellaSwag", "alexandrainst/m_hellaswag", "hellaswag_es"),
    )
    return {name: Benchmark(name, *rest) for name, *rest in known}


def look_up(name: str) -> tuple[Benchmark, str] | None:
    """Find the benchmark and the part, which may be empty, that a task's name stands for."""
    wanted = re.sub(r"^crows_pairs(?!_english)", "crows_pairs_english", snake_case(name))
    for benchmark in benchmarks().values():
        if not wanted.replace("_", "").startswith(benchmark.name.replace("_", "")):
            continue
        spellings = {part: part for part in ("", *benchmark.parts)}
        for spelling, part in (spellings | _CATEGORY_PARTS.get(benchmark.name, {})).items():
            if benchmark.task_name(spelling).replace("_", "") == wanted.replace("_", ""):
                return benchmark, part
    return None
