"""The type inference rules that the file readers and the server share."""

import pytest

from neurond_models.type_inference_rules import can_be_class_labels


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["0", "-1", "12"], True),
        (["true", "FALSE"], True),
        ([str(value) for value in range(20)], True),
        ([str(value) for value in range(21)], False),
        ([], False),
        (["1", "2.0"], False),
        (["007"], False),
        (["1", "yes"], False),
    ],
)
def test_can_be_class_labels_requires_few_integers_or_booleans(values, expected):
    assert can_be_class_labels(values) is expected
