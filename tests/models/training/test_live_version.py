import numpy as np
import pytest

from neurond_models.training.live_version import LiveVersion
from tests.models.samples import FAST_SPEC, build_table, train_version

RNG = np.random.default_rng(0)
A, B, C = RNG.normal(size=(3, 90))
Y = RNG.choice(["red", "green", "blue"], 90)


def train_summary(live_version=None, **columns):
    target = (list(columns)[-1],)
    return train_version(build_table(**columns), target=target, spec=FAST_SPEC, live_version=live_version).summary


@pytest.mark.parametrize(
    ("columns", "expected_fragments"),
    [
        ({"a": A, "b": B, "y": Y}, []),
        ({"A": A, "B": B, "Y": Y}, []),
        ({"a": A, "c": C, "y": Y}, ["new feature columns: 'c'", "no longer features: 'b'"]),
        ({"a": A, "b": np.roll(Y, 1), "y": Y}, ["'b' changed from number to category"]),
        ({"b": B, "a": A, "y": Y}, ["as an array: 'b', 'a'"]),
        ({"a": A, "b": B, "z": Y}, ["target changed from 'y' to 'z'"]),
        ({"a": A, "b": B, "y": C}, ["from classification to regression"]),
        ({"a": A, "b": B, "y": np.where(Y == "red", "pink", Y)}, ["added: 'pink'", "removed: 'red'"]),
    ],
)
def test_warning_names_each_difference(columns, expected_fragments):
    live_version = LiveVersion("colors:1", train_summary(a=A, b=B, y=Y))
    warnings = train_summary(live_version, **columns).warnings
    for warning, fragment in zip(warnings, expected_fragments, strict=True):
        assert "colors:1" in warning
        assert fragment in warning
