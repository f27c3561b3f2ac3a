"""The rule that each record for an existing version must have a key for every feature."""

import pytest

from neurond.readers.options import ReadOptions
from neurond.readers.sources import read_rows
from neurond_models.errors import InvalidDataError
from tests.models.samples import FAST_SPEC, convert_to_records, make_customers, train_version

RECORDS = convert_to_records(make_customers())


@pytest.fixture(scope="module")
def version():
    return train_version(RECORDS, target=["churn"], ignore=["spend"], spec=FAST_SPEC)


def rename_key(old_key, new_key):
    """Return `RECORDS` with 1 key of row 7 renamed."""
    renamed_record = {new_key if key == old_key else key: cell for key, cell in RECORDS[7].items()}
    return [*RECORDS[:7], renamed_record, *RECORDS[8:]]


@pytest.mark.parametrize(
    "call",
    [
        lambda version, records: version.predict(records),
        lambda version, records: version.evaluate(records),
        lambda version, records: version.explain(records, overall=True),
        lambda version, records: train_version(records, parent=version),
        lambda version, records: train_version(RECORDS, parent=version, validation_data=records),
        # The SDK converts large lists to columns, after which the server cannot detect an absent key.
        lambda version, records: read_rows(records, ReadOptions.from_summary(version.summary, "evaluation", None)),
    ],
    ids=["predict", "evaluate", "explain", "update", "validation_data", "upload"],
)
def test_misspelled_key_raises_with_row_and_column(version, call):
    with pytest.raises(InvalidDataError, match=r"row 7.*no column 'income'.*'incme'"):
        call(version, rename_key("income", "incme"))


def test_key_of_each_record_matches_regardless_of_case(version):
    assert version.evaluate(rename_key("age", "AGE")).metrics == version.evaluate(RECORDS).metrics
