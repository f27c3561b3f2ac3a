"""An update whose rows are outside the range of its parent's encoder."""

import numpy as np
import pytest

from tests.models.samples import train_version


def make_line(row_count, start, seed):
    rng = np.random.default_rng(seed)
    x = np.c_[rng.uniform(start, start + 100, row_count), rng.normal(size=row_count)]
    return x, x @ [3, 5] + rng.normal(0, 2, row_count)


@pytest.mark.parametrize(("row_count", "seed"), [(2, 2), (2, 4), (200, 2)])
def test_update_learns_rows_that_parent_extrapolates(row_count, seed):
    old_x, old_y = make_line(2000, 0, seed=1)
    new_x, new_y = make_line(row_count, 100, seed)
    parent = train_version(old_x, old_y)
    actual = train_version(new_x, new_y, parent=parent, parent_replay_file=parent.replay_file)
    expected = train_version(np.r_[old_x, new_x], np.r_[old_y, new_y])
    test_rows = make_line(500, 100, seed=3)
    assert actual.evaluate(*test_rows).metrics["rmse"] < 1.3 * expected.evaluate(*test_rows).metrics["rmse"]
