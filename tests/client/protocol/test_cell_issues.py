"""Cell issues stay structured across chunks, RPCs, the trainer process and pickling."""

import pickle

import numpy as np
import pytest

import neurond
from neurond import CellIssue, CellIssues, InvalidDataError
from neurond.transport.chunked_predict import needs_chunking

ROW_LIKE_VALUE = "see: row 7: broken"
ROW_COUNT = 40_000


@pytest.fixture
def model_name(client, model_name):
    records = [{"plan": plan, "size": index % 7} for index, plan in enumerate(["basic", "premium"] * 50)]
    client.train(model_name, records, np.arange(100) % 2, spec=neurond.MLP(epochs=1))
    return model_name


def create_records(unseen_count):
    """Return enough records for a chunked predict. The last `unseen_count` have an unseen category."""
    plans = ["basic"] * (ROW_COUNT - unseen_count) + [ROW_LIKE_VALUE] * unseen_count
    records = [{"plan": plan, "size": 1} for plan in plans]
    assert needs_chunking(records)
    return records


def test_chunked_predict_does_not_renumber_quoted_values(client, model_name):
    records = create_records(unseen_count=1)
    expected_message = f"row {ROW_COUNT - 1}, column 'plan': '{ROW_LIKE_VALUE}' was not seen in training"
    answer = client.predict(model_name, records)
    assert answer.warnings == (expected_message,)
    (issue,) = answer.cell_issues.issues
    assert (issue.row_index, issue.column_name, issue.reason) == (ROW_COUNT - 1, "plan", "UNSEEN_CATEGORY")
    with pytest.raises(InvalidDataError) as raised:
        client.predict(model_name, records, strict=True)
    assert str(raised.value) == expected_message
    assert raised.value.cell_issues == answer.cell_issues


def test_chunked_predict_sums_omitted_counts(client, model_name):
    answer = client.predict(model_name, create_records(unseen_count=ROW_COUNT))
    assert answer.warnings[20:] == ("and 39,980 more such cells",)


def test_chunked_predict_reports_the_row_with_a_missing_column(client, model_name):
    with pytest.raises(InvalidDataError, match=f"^row {ROW_COUNT} has no column 'size'"):
        client.predict(model_name, [*create_records(unseen_count=0), {"plan": "basic"}])


def test_training_error_keeps_its_issue_and_prefix(client, model_name):
    features = np.random.default_rng(0).normal(size=(50, 2))
    labels = np.arange(50) % 2
    validation_features = features.copy()
    validation_features[7, 1] = np.inf
    with pytest.raises(InvalidDataError, match=r"^validation_data: row 7, column 'x1'") as raised:
        client.train(model_name, features, labels, validation_data=(validation_features, labels))
    assert str(raised.value.shift_rows(10)).startswith("validation_data: row 17, column 'x1'")


def test_missing_model_error_has_the_model_name(client):
    with pytest.raises(neurond.NotFoundError) as raised:
        client.get_model("nonexistent")
    assert raised.value.missing_model_name == "nonexistent"


def test_pickled_error_keeps_its_issues():
    cell_issues = CellIssues((CellIssue(2, "t", "DUPLICATE_TIME", "has the same time", other_row_index=0),))
    error = pickle.loads(pickle.dumps(InvalidDataError.from_issues(cell_issues).add_prefix("history: ")))
    assert str(error.shift_rows(10)) == "history: row 12, column 't': row 10 has the same time"
