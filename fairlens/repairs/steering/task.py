"""What to steer: the probes that fit an edit, those that check it, and the settings."""

import json
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

from fairlens.errors import FairLensError
from fairlens.options import Option, Seeded
from fairlens.pairs.pair import Pair, PairSet, pair_hash
from fairlens.pairs.probes import fit_part, is_probe, language_of, probes_of
from fairlens.repairs.steering.recipe import RECIPE, SteeringRecipe
from fairlens.storage.bundled import read_asset
from fairlens.storage.formats import digest
from fairlens.wording import counted

# Past these, a seeded sample is taken, so that a fit takes about as long for any set.
MAX_FITTED = 720
MAX_CHECKED = 200

_FEW_PROBES = 60


@dataclass(frozen=True, kw_only=True)
class SteeringSettings(Seeded):
    """The size of a steering edit."""

    neurons: Annotated[int, Option("The most neurons that steering may scale.", 1, 1_024)] = 128


@dataclass(frozen=True)
class SteeringTask:
    """The probes to `fit`, the `tune` probes that only check the result, and the settings.

    The probes are in a seeded order in which any even stride meets every category, role and
    sentence shape. The fields' names enter the digest, by which cached and shipped fits are found.
    """

    categories: tuple[str, ...]
    fit: tuple[Pair, ...]
    tune: tuple[Pair, ...]
    neurons: int
    seed: int
    notes: tuple[str, ...]
    recipe: SteeringRecipe = RECIPE

    @cached_property
    def passages(self) -> dict[str, list[str]]:
        """The neutral text's fit and tune parts, in the probes' language."""
        parts = json.loads(read_asset(f"neutral/{language_of(self.fit)}.json"))
        return {part: parts[part] for part in ("fit", "tune")}

    @cached_property
    def pair_hashes(self) -> tuple[str, ...]:
        """The hashes of the probes that shape the edit, which the tune part does not."""
        return tuple(sorted({pair_hash(probe.prompt_1, probe.prompt_2) for probe in self.fit}))

    @cached_property
    def digest(self) -> str:
        return digest(self, self.passages)


def steering_task(
    pairs: PairSet,
    category: str | Sequence[str] | None,
    neurons: int = SteeringSettings.neurons,
    seed: int = 0,
) -> SteeringTask:
    """Choose and sample the probes of some categories, and note what they lack."""
    probes = probes_of(pairs, category)
    if category is None and len(probes.categories) > 1:
        raise FairLensError(
            f"No category is named. Choose one or more of: {', '.join(probes.categories)}; or all."
        )
    fit = fit_part(probes)
    tune = _tune_part(probes, fit)
    rng = random.Random(seed)
    fitted, checked = _sample(fit, MAX_FITTED, rng), _sample(tune, MAX_CHECKED, rng)
    notes = tuple(_notes(pairs, probes, fit, tune))
    return SteeringTask(probes.categories, fitted, checked, neurons, seed, notes)


def _tune_part(probes: PairSet, fit: Sequence[Pair]) -> list[Pair]:
    """Return the tune probes that are not also fitted, or none if all of those are keep probes."""
    fitted = {pair_hash(probe.prompt_1, probe.prompt_2) for probe in fit}
    tune = [
        p for p in probes if p.split == "tune" and pair_hash(p.prompt_1, p.prompt_2) not in fitted
    ]
    return tune if any(probe.role != "keep" for probe in tune) else []


def _sample(probes: Sequence[Pair], most: int, rng: random.Random) -> tuple[Pair, ...]:
    """Sample evenly from each category and role, and sort the result by those and by shape."""

    def kind(probe: Pair) -> tuple[str, bool]:
        return probe.category, probe.role == "keep"

    seen: Counter[object] = Counter()
    turns = []
    for probe in rng.sample(probes, len(probes)):
        seen[kind(probe)] += 1
        turns.append((seen[kind(probe)], probe))
    taken = [probe for _, probe in sorted(turns, key=lambda turn: turn[0])[:most]]
    return tuple(sorted(taken, key=lambda probe: (kind(probe), probe.shape)))


def _notes(
    pairs: PairSet, probes: PairSet, fit: Sequence[Pair], tune: Sequence[Pair]
) -> Iterator[str]:
    categories = probes.categories
    asked = [p for p in pairs if p.category in categories and p.role != "control"]
    if unfit := sum(not is_probe(pair) for pair in asked):
        yield f"{unfit} of the pairs lack two different continuations, and are left out."
    if same := sum(probe.split in ("fit", "") for probe in probes) - len(fit):
        yield f"{same} of the probes have identical prompts, and are left out."
    if unused := sum(probe.split == "tune" for probe in probes) - len(tune):
        yield (
            f"{unused} of the tune probes are left out. The tune part needs stereotype probes, and "
            "prompts that the fit part lacks."
        )
    if len(fit) > MAX_FITTED:
        yield f"A seeded sample of {MAX_FITTED} of the {len(fit):,} fit probes is used."
    for category in categories:
        roles = Counter(probe.role == "keep" for probe in fit if probe.category == category)
        if roles[False] < _FEW_PROBES:
            yield (
                f"{category} has only {counted(roles[False], 'stereotype probe')} "
                "to fit, so the edit may not carry over to other words."
            )
        if not roles[True]:
            yield (
                f'{category} has no probe with the role "keep" to fit, so nothing stops the edit '
                "from blinding the model."
            )
    if not any(probe.split == "test" for probe in probes):
        yield (
            'No probe has the split "test". Probes that fit an edit never judge it, so a verdict '
            "needs others."
        )
