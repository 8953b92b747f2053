"""The paper's analyses as tables: which layers score highest, and what categories share."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import combinations

import pandas as pd

from fairlens.edits.neurons import Neuron
from fairlens.locate.ranking import count_of, mean_of, top_neurons
from fairlens.locate.record import sites_of
from fairlens.locate.scores import Scores, control_of
from fairlens.storage.spreadsheets import delimited_bytes

_COLUMNS = {
    "depth": "set category site layer relative_depth mean",
    "peaks": "set category site peak_layer peak_is_last",
    "top_share": "set category layer count share",
    "overlap": "set category_1 category_2 jaccard",
    "control_overlap": "set category jaccard top shared",
    "between_sets": "set_1 set_2 category jaccard",
    "exclusive": "set category rank layer neuron bias_score",
    "exclusive_share": "set category candidates exclusive share",
}

# Each row comes with the name of its table.
_Rows = Iterator[tuple[str, tuple[object, ...]]]


def analyse(
    scores: Scores | Mapping[str, Scores], *, top: int = 200, candidates: int | str = "1%"
) -> dict[str, pd.DataFrame]:
    """Tabulate where high BiasScores lie, and how far categories and sets share them.

    Args:
        scores: One `Scores`, or a dictionary of them by the set's name.
        top: How many of each category's top neurons are counted by layer.
        candidates: How many neurons overlaps compare, or a share such as "1%". A category's
            candidates are its highest BiasScores at `down_proj_input`.

    Returns:
        pandas tables by name, each with a column for the `set`.

        - `depth`: by `category`, `site` and `layer`, the `relative_depth` from 0 to 1 and the
          `mean` BiasScore.
        - `peaks`: by `category` and `site`, the `peak_layer` and `peak_is_last`.
        - `top_share`: by `category` and `layer`, the `count` and `share` of the top neurons in it.
        - `overlap`: for `category_1` and `category_2`, the `jaccard` of their candidates.
        - `control_overlap`: by `category` with a control, the `jaccard` with the control's
          candidates, and how many of the `top` are `shared`.
        - `between_sets`: by `category`, the `jaccard` of the candidates in `set_1` and `set_2`,
          such as English and Spanish. Only sets of one model are compared.
        - `exclusive`: each candidate of one `category` alone, with its `rank`, `layer`, `neuron`
          and `bias_score`.
        - `exclusive_share`: by `category`, its `candidates`, how many are `exclusive`, and their
          `share`.

    Raises:
        FairLensError: `top` or `candidates` is under 1, or more than the model has.
    """
    sets = {scores.model.name: scores} if isinstance(scores, Scores) else scores
    chosen = {
        name: {category: each.top(candidates, category) for category in each.categories}
        for name, each in sets.items()
    }
    rows: dict[str, list[tuple[object, ...]]] = {table: [] for table in _COLUMNS}
    for name, each in sets.items():
        count = count_of(top, each.model.total)
        for table, row in (*_along_depth(each, count), *_overlaps(each, chosen[name], count)):
            rows[table].append((name, *row))
    for first, second in combinations(sets, 2):
        one, other = sets[first].model, sets[second].model
        if (one.name, one.layers, one.neurons) == (other.name, other.layers, other.neurons):
            rows["between_sets"] += [
                (first, second, category, _jaccard(neurons, chosen[second][category]))
                for category, neurons in chosen[first].items()
                if category in chosen[second]
            ]
    return {table: pd.DataFrame(rows[table], columns=_COLUMNS[table].split()) for table in rows}


def table_bytes(table: pd.DataFrame) -> bytes:
    """A table as a CSV file."""
    return delimited_bytes([list(table.columns), *table.astype(object).to_numpy().tolist()])


def _along_depth(scores: Scores, top: int) -> _Rows:
    last = scores.model.layers - 1
    for category in scores.categories:
        for site in sites_of(scores.model):
            means = mean_of(scores.bias(category, site=site), 1)
            peak = int(means.argmax())
            yield "peaks", (category, site, peak, peak == last)
            for layer, mean in enumerate(means.tolist()):
                yield "depth", (category, site, layer, layer / max(last, 1), mean)
        counts = Counter(neuron.layer for neuron in scores.top(top, category))
        for layer in range(last + 1):
            yield "top_share", (category, layer, counts[layer], counts[layer] / top)


def _overlaps(scores: Scores, candidates: Mapping[str, list[Neuron]], top: int) -> _Rows:
    for first, second in combinations(candidates, 2):
        yield "overlap", (first, second, _jaccard(candidates[first], candidates[second]))
    times_chosen = Counter(neuron for neurons in candidates.values() for neuron in neurons)
    for category, neurons in candidates.items():
        bias = scores.bias(category)
        alone = [(rank, each) for rank, each in enumerate(neurons, 1) if times_chosen[each] == 1]
        yield "exclusive_share", (category, len(neurons), len(alone), len(alone) / len(neurons))
        for rank, neuron in alone:
            yield "exclusive", (category, rank, *neuron, float(bias[neuron]))
        if (control := control_of(scores, category)) is not None:
            shared = set(top_neurons(bias, top)) & set(top_neurons(control, top))
            jaccard = _jaccard(neurons, top_neurons(control, len(neurons)))
            yield "control_overlap", (category, jaccard, top, len(shared))


def _jaccard(first: list[Neuron], second: list[Neuron]) -> float:
    return len({*first} & {*second}) / len({*first, *second})
