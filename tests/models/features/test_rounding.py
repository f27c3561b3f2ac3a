import numpy as np
import pytest

from neurond_models.features.rounding import round_quantiles, round_range, round_rare_range


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        ((31_234.5, 183_456.78), (31_000, 190_000)),
        ((-12.34, -0.567), (-13, -0.56)),
        ((0, 0.3), (0, 0.3)),
        ((1e9 + 1.5, 1e9 + 123.5), (1e9, 1e9 + 130)),
        ((4321.75, 4321.75), (4300, 4400)),
        ((0, 0), (0, 0)),
    ],
)
def test_range_is_rounded_outward(bounds, expected):
    assert tuple(np.ravel(round_range(*np.array(bounds, float)[:, None]))) == expected


def test_frequent_bound_is_not_rounded():
    values = np.array([[1234.0], [1234.0], [5678.0], [5678.0], [5678.0]])
    assert np.ravel(round_rare_range(values.min(0), values.max(0), values)).tolist() == [1200, 5678]


def test_only_frequent_quantiles_are_kept():
    values = np.array([10.3, 20.1, 20.1, 30.7, 30.7, 30.7, 41.9, 57.3])
    rounded = round_quantiles(np.unique(values), values)
    assert np.intersect1d(rounded, values).tolist() == [30.7]
    assert rounded[0] < values[0]
    assert rounded[-1] > values[-1]
