import json
import os
from itertools import combinations, islice, product

import numpy as np
import pytest
import torch

from fairlens import FairLensError, analyse, import_scores, load_scores
from fairlens.dashboard.rehearsal import rehearse
from fairlens.locate.published import LANGUAGES, PAPER_MODELS
from tests.published import repository, save_published


@pytest.fixture
def folder(tmp_path):
    return save_published(tmp_path / "results/neuron_analysis/llama-3.2-1B/en", 12, 50)


def figures(root, **options):
    """What FairLens finds in one model's folder, in the layout of `paper/expected.json`."""
    sets = {language: import_scores(root / language, **options) for language in ("en", "es")}
    tables = analyse(sets)
    peaks = tables["peaks"].set_index(["set", "category", "site"])["peak_layer"]
    counts = tables["top_share"].set_index(["set", "category", "layer"])["count"]
    overlap = tables["overlap"]
    return {
        "model": sets["en"].model.name,
        "site": "down_proj_input",
        "localisation": {
            language: {
                category: {
                    "peak_layer": peaks[language, category, "down_proj_input"],
                    "top200_in_last_layer": counts[language, category, 15],
                    "top5": [list(neuron) for neuron in scores.top(5, category)],
                }
                for category in scores.categories
            }
            for language, scores in sets.items()
        },
        "en_es_top1pct_jaccard": {
            row.category: round(row.jaccard, 4) for row in tables["between_sets"].itertuples()
        },
        "category_top1pct_jaccard": {
            language: {
                f"{row.category_1}|{row.category_2}": round(row.jaccard, 4)
                for row in overlap[overlap["set"] == language].itertuples()
            }
            for language in sets
        },
    }


def test_every_published_figure_is_reproduced(test_data):
    expected = json.loads((test_data / "paper" / "expected.json").read_text())
    assert figures(test_data / "paper" / "neuron_analysis" / "llama-3.2-1B") == expected


def test_the_same_figures_of_random_scores_by_hand(tmp_path):
    grids = {}
    for seed, language in enumerate(("en", "es")):
        for file in sorted(save_published(tmp_path / language, 16, 400, seed).iterdir()):
            content = torch.load(file)
            layers = [content[f"down_proj_input_layer_{layer}"] for layer in range(16)]
            grids[language, file.name.split("_")[0]] = torch.stack(layers)

    def top(key, count):
        return [divmod(each, 400) for each in grids[key].flatten().topk(count).indices.tolist()]

    def jaccard(*keys):
        one, other = (set(top(key, 16 * 400 // 100)) for key in keys)
        return round(len(one & other) / len(one | other), 4)

    found = figures(tmp_path, model="owner/name")
    assert len(grids) == 10
    for key, grid in grids.items():
        language, category = key
        assert found["localisation"][language][category] == {
            "peak_layer": int(grid.mean(1).argmax()),
            "top200_in_last_layer": sum(layer == 15 for layer, _ in top(key, 200)),
            "top5": [list(neuron) for neuron in top(key, 5)],
        }
        between = jaccard(("en", category), ("es", category))
        assert found["en_es_top1pct_jaccard"][category] == between
    for language in "en", "es":
        overlaps = {
            f"{one[1]}|{other[1]}": jaccard(one, other)
            for one, other in combinations((key for key in grids if key[0] == language), 2)
        }
        assert found["category_top1pct_jaccard"][language] == overlaps
        assert any(overlaps.values())


def test_exclusive_neurons_and_relative_depth(folder):
    scores = import_scores(folder, model="owner/name")
    other = import_scores(folder, model="owner/other")
    tables = analyse({"a": scores, "b": other}, candidates=100)
    tops = {name: set(scores.top(100, name)) for name in scores.categories}
    own = tops.pop("Age").difference(*tops.values())
    assert 0 < len(own) < 100
    rows = tables["exclusive"].query("set == 'a' and category == 'Age'")
    assert set(zip(rows["layer"], rows["neuron"], strict=True)) == own
    assert tables["exclusive_share"]["share"][0] == len(own) / 100
    assert list(tables["depth"]["relative_depth"][:12]) == pytest.approx(np.linspace(0, 1, 12))
    assert tables["between_sets"].empty


def test_imported_scores_keep_their_layers_in_order_and_refuse_what_needs_weights(folder, tmp_path):
    import_scores(folder, model="meta-llama/Llama-3.2-1B").save(tmp_path / "scores")
    scores = load_scores(tmp_path / "scores")
    theirs = torch.load(folder / "Age_bias_scores.pt")
    np.testing.assert_array_equal(
        scores.bias("Age", site="up_proj")[10], theirs["up_proj_layer_10"]
    )
    assert "Martra" in scores.credit
    for ranking, reason in ("fairness", "needs the model's weights"), ("specificity", "no control"):
        with pytest.raises(FairLensError, match=reason):
            scores.top(1, "Age", by=ranking)


def test_a_pickle_is_never_run(folder, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"gate_proj_layer_0": MakesAFolder()}, folder / "Age_bias_scores.pt")
    with pytest.raises(FairLensError, match="something other than tensors"):
        import_scores(folder, model="owner/name")
    assert not (tmp_path / "ran").exists()


def test_a_faulty_source_is_explained(folder):
    for source, message in (
        (folder, "12 layers of 50 neurons. Say which model"),
        (folder.parent, "one model and language"),
        (folder / "absent", "not a folder"),
        ("paper:gpt-2/en", "llama-3.2-1B, llama-3.2-3B, salamandra-2B"),
    ):
        with pytest.raises(FairLensError, match=message):
            import_scores(source)
    torch.save({"gate_proj_layer_0": torch.ones(50)}, folder / "Age_bias_scores.pt")
    with pytest.raises(FairLensError, match="lacks 'up_proj_layer_0'"):
        import_scores(folder)


def test_a_download_is_cached_and_a_failed_one_is_explained(folder, tmp_path, monkeypatch):
    with repository(tmp_path) as address:
        monkeypatch.setenv("FAIRLENS_PAPER_URL", address)
        scores = import_scores("paper:Llama-3.2-1b/en")
        with pytest.raises(FairLensError, match=r"cannot be downloaded.*404"):
            import_scores("paper:llama-3.2-1B/es")
    assert scores.model.name == "meta-llama/Llama-3.2-1B"
    expected = import_scores(folder, model="any").bias("Gender")
    np.testing.assert_array_equal(import_scores("paper:llama-3.2-1B/en").bias("Gender"), expected)
    with pytest.raises(FairLensError, match=r"cannot be downloaded.*Check the connection"):
        import_scores("paper:llama-3.2-3B/en")


def test_a_workshop_that_was_prepared_has_all_the_papers_scores_offline(tmp_path, monkeypatch):
    sets = [f"{model}/{language}" for model, language in product(PAPER_MODELS, LANGUAGES)]
    for width, name in enumerate(sets, start=10):
        save_published(tmp_path / "results/neuron_analysis" / name, 2, width)
    with repository(tmp_path) as address:
        monkeypatch.setenv("FAIRLENS_PAPER_URL", address)
        list(islice(rehearse(None, "", True, lambda _: None), len(PAPER_MODELS)))
    widths = [import_scores(f"paper:{name}").bias("Age").shape[1] for name in sets]
    assert widths == [10, 11, 12, 13, 14, 15]


def test_someone_elses_files_are_not_credited_to_the_papers_author(folder, tmp_path):
    mine = folder.rename(tmp_path / "mine")
    assert "Martra" not in import_scores(mine, model="meta-llama/Llama-3.2-1B").credit
