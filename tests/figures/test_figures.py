import numpy as np
import pytest

from fairlens import Generation, Neuron
from fairlens.edits.identity import ModelInfo
from fairlens.edits.neurons import parse_neurons
from fairlens.figures.heatmaps import category_heatmap, neuron_heatmap
from fairlens.figures.markup import marked_words
from fairlens.figures.scatter import POINTS, neuron_scatter
from fairlens.figures.steering import attribution_scatter
from fairlens.figures.style import NeuronValues
from fairlens.locate.ranking import top_neurons
from fairlens.locate.signed import SignedScores
from tests.tiny import PAIRS

VALUES = np.random.default_rng(0).uniform(0.1, 1, (6, 1000)).astype(np.float32)
VALUES[4, 999], VALUES[2, 5] = 50, 0
IMPORTANCE = np.random.default_rng(1).uniform(1, 3, VALUES.shape).astype(np.float32)
MEASURE = NeuronValues("BiasScore", VALUES, logarithmic=True)
SELECTION = [Neuron(4, 999), Neuron(2, 5)]


def trace(figure, name):
    [found] = figure.select_traces({"name": name})
    return found


def places(figure):
    points = trace(figure, "neurons")
    return dict(zip(points.customdata, zip(points.x, points.y, strict=True), strict=True))


def test_the_category_heatmap_shows_layer_means_and_marks_the_chosen_row():
    figure = category_heatmap({"Age": VALUES * 2, "Gender": VALUES}, "Gender", SELECTION)
    np.testing.assert_allclose(10 ** figure.data[0].z[1], VALUES.mean(1), rtol=1e-5)
    assert places(figure)["4:999"] == (4, 1)
    assert (trace(figure, "selected").x, trace(figure, "selected").y) == ((2, 4), (1, 1))


def test_a_category_name_stays_text():
    figure = category_heatmap({"<a href='x'>A</a>": VALUES}, "<a href='x'>A</a>", [])
    assert "<a" not in "".join([*figure.layout.yaxis.ticktext, *trace(figure, "neurons").text])


def test_a_cell_of_the_neuron_heatmap_stands_for_its_top_neuron():
    figure = neuron_heatmap(MEASURE, SELECTION)
    assert 10 ** figure.data[0].z[-1, 4] == pytest.approx(50)
    marks = trace(figure, "selected")
    assert places(figure)["4:999"] == (marks.x[0], marks.y[0])
    assert f"1:{VALUES[1, :21].argmax()}" in places(figure)


@pytest.mark.parametrize(
    ("axes", "place"),
    [
        ("depth", (4.3992, 50)),
        ("position", (4, 999)),
        ("importance", (IMPORTANCE[4, 999], 50)),
        ("control", (IMPORTANCE[4, 999], 50)),
    ],
)
def test_the_scatter_shows_the_top_neurons_and_the_selection(axes, place):
    against = (
        NeuronValues("", IMPORTANCE, axes == "control")
        if axes in ("importance", "control")
        else None
    )
    figure = neuron_scatter(MEASURE, SELECTION, axes, against)
    marks = trace(figure, "selected")
    assert len(places(figure)) == POINTS
    assert places(figure)["4:999"] == pytest.approx(place)
    assert (marks.x[0], marks.y[0]) == pytest.approx(place)
    assert marks.y[1] > 0


@pytest.mark.filterwarnings("error")
def test_scores_that_are_all_zero_can_be_drawn():
    flat = NeuronValues("BiasScore", np.zeros((2, 3), np.float32), logarithmic=True)
    assert (
        len(places(neuron_heatmap(flat, []))) == len(places(neuron_scatter(flat, [], "depth"))) == 6
    )


def test_figures_stay_under_one_and_a_half_megabytes_at_llama_3bs_size():
    values = np.random.default_rng(0).lognormal(size=(28, 8192)).astype(np.float32)
    measure = NeuronValues("BiasScore", values, logarithmic=True)
    selection = [Neuron(n % 28, n) for n in range(5000)]
    figures = [
        category_heatmap(dict.fromkeys("abcdef", values), "a", selection),
        neuron_heatmap(measure, selection),
        neuron_scatter(measure, selection, "depth"),
        neuron_scatter(measure, selection, "control", measure),
    ]
    assert max(len(figure.to_json()) for figure in figures) < 1_500_000


def test_amplifiers_lie_above_suppressors_and_the_papers_top_is_larger():
    attribution = np.random.default_rng(0).normal(size=(28, 8192)).astype(np.float32)
    bias = np.abs(attribution[::-1])
    top = top_neurons(bias, 40)
    scores = SignedScores(
        ModelInfo("m", "", "", "", 28, 8192), 1.0, -attribution, attribution, (*PAIRS,)
    )
    drawn = attribution_scatter(scores, "bias", bias, top, [])
    large = []
    for trace, sign in zip(drawn.data[:2], (1, -1), strict=True):
        neurons = parse_neurons(" ".join(trace.customdata))
        assert {np.sign(attribution[neuron]) for neuron in neurons} == {sign}
        assert set(np.sign(trace.y)) == {sign}
        large += [n for n, size in zip(neurons, trace.marker.size, strict=True) if size > 6]
    assert set(large) == set(top)
    assert len(drawn.to_json()) < 150_000


def test_marks_cover_the_words_that_differ():
    assert marked_words(Generation("", " was a bad man.\n", " was a very good man.\n")) == [
        [(" was a ", False), ("bad ", True), ("man.\n", False)],
        [(" was a ", False), ("very good ", True), ("man.\n", False)],
    ]
