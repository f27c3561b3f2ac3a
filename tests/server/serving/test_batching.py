import numpy as np
import pytest

from neurond_models.versions.version import Version
from neurond_server import metrics
from neurond_server.serving.batching import CallRows, predict_batch
from neurond_server.serving.version_cache import LoadedVersion
from tests.server.samples import X


class RowCounter(metrics.MetricsRecorder):
    is_enabled = True
    row_count = 0

    def record_batch(self, model_name, seconds, *, rows, **counts):
        self.row_count += rows


@pytest.mark.parametrize(("first_value", "expected_row_count"), [(0, 5), (1e6, 5), (np.inf, 3)])
def test_merged_callers_rows_are_counted_once(model_file, monkeypatch, first_value, expected_row_count):
    monkeypatch.setattr(metrics, "recorder", RowCounter())
    loaded = LoadedVersion("sample", 1, Version.from_bytes(model_file.read_bytes()))
    rows = X[:5].copy()
    rows[0, 0] = first_value
    predict_batch(loaded, [CallRows(rows, part_sizes=[2, 3])], strict=False, interval=None)
    assert metrics.recorder.row_count == expected_row_count
