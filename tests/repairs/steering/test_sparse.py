import numpy as np
import torch

from fairlens.repairs.steering.sparse import choose_variables, minimum


def test_the_choice_is_that_of_refitting_every_candidate():
    rng = np.random.default_rng(0)
    columns, target = rng.normal(size=(30, 12)), rng.normal(size=30)
    columns[:, 1] = columns[:, 0] + 0.01 * columns[:, 1]

    def fit(chosen):
        return np.linalg.lstsq(columns[:, chosen], target)

    expected = []
    for _ in range(5):
        others = set(range(12)) - set(expected)
        expected.append(min(others, key=lambda other: fit([*expected, other])[1][0]))
    curvature, slope = torch.tensor(columns.T @ columns), torch.tensor(-columns.T @ target)
    assert choose_variables(curvature, slope, 5) == expected
    point = minimum(curvature, slope, expected)
    np.testing.assert_allclose(point[expected], fit(expected)[0])
    assert point.count_nonzero() == 5


def test_variables_that_change_nothing_are_not_chosen():
    assert choose_variables(torch.eye(4), torch.tensor([0.0, 1, 0, -2]), 10) == [3, 1]
