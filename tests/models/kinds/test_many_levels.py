"""The defaults for a category with many levels."""

import numpy as np
import pytest

from neurond_models.data import Column
from neurond_models.engine.resources import TrainingResources
from neurond_models.search.cross_validation import resolve_default_spec
from tests.models.samples import build_request


@pytest.mark.parametrize(
    ("level_count", "rows_per_level", "expected_member_count"), [(40_000, 2, 8), (40_000, 3, 4), (61_000, 3, 2)]
)
def test_member_count_depends_on_frequent_levels_and_batch_size_does_not(
    level_count, rows_per_level, expected_member_count
):
    codes = np.arange(level_count).repeat(rows_per_level)
    request = build_request(data={"user": Column(codes)}, labels=codes % 2, types={"user": "category"})
    spec = resolve_default_spec(request, TrainingResources())
    assert (spec.members, spec.validation, spec.batch_size) == (expected_member_count, 1 / 8, 768)
