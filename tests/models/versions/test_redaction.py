"""A version that leaves the server holds no training row, and no text that fewer than 3 training rows had."""

import dataclasses
from pathlib import Path

import msgspec
import numpy as np
import pytest

from neurond_models import version_file
from neurond_models.features.column_encoders import CategoryEncoder
from neurond_models.metrics.report_data import ReportData
from neurond_models.specs import BP, LVQ, MLP, SOM, Adaline, Autoencoder, Competitive, Elman, Perceptron
from neurond_models.versions.loading import VersionMetadata
from neurond_models.versions.redaction import redact_version
from neurond_models.versions.version import Version
from tests.models.samples import FAST_SPEC, assert_same_arrays, build_table, get_answer_arrays, train_version

GOLDEN_DIRECTORY = Path(__file__).parents[2] / "data/golden/versions"
CANARY = "canary"
ROLES = {"types": {"email": "category", "remark": "text"}}


def make_employees(row_count, seed=0):
    """Return a table whose text values that contain `CANARY` occur once or twice."""
    rng = np.random.default_rng(seed)
    emails = [f"{CANARY}{seed}.{index // 2}@example.com" for index in range(row_count // 4)]
    emails += ["shared@example.com"] * (row_count - len(emails))
    bonus = np.full(row_count, np.nan)
    bonus[0] = 4321.75
    return build_table(
        email=emails,
        remark=[f"please write to {CANARY}{chr(97 + index % 26)}{chr(97 + index // 26)}" for index in range(row_count)],
        team=[f"{CANARY}-team-{index // 2}" for index in range(row_count)],
        previous_salary=rng.integers(30_000, 200_000, row_count) + 0.25,
        bonus=bonus,
        salary=rng.integers(30_000, 200_000, row_count) + 0.75,
        grade=rng.choice(["junior", "senior"], row_count),
    )


def assert_no_canary_text(version):
    assert CANARY.encode() not in version.to_bytes()
    assert CANARY not in repr(version.summary)
    assert CANARY not in repr({name: array.tolist() for name, array in version.get_weights().items()})


def assert_no_exact_values(version, values):
    content = version.to_bytes()
    weights = np.concatenate([array.ravel() for array in version.get_weights().values() if array.dtype != object])
    assert not np.isin(values, weights).any()
    for value in values.tolist():
        assert np.float64(value).tobytes() not in content
        assert f"{value}".encode() not in content


def convert_to_earlier_release(version, table):
    """Return `version` as earlier releases stored it. Its only category is `email`, and its target is `salary`."""
    tensors = version_file.read_tensors(version.to_bytes())
    metadata = VersionMetadata.from_tensors(tensors)
    encoder, *other_encoders = metadata.schema.column_encoders
    levels = sorted(table["email"].levels, key=lambda level: encoder.encode_value(level))
    rare_count = len(levels) - (encoder.level_count - 1)
    encoder = CategoryEncoder("email", tuple(levels[rare_count:]), tuple(levels[:rare_count]))
    metadata.schema = msgspec.structs.replace(metadata.schema, column_encoders=(encoder, *other_encoders))
    salaries = table["salary"].values
    metadata.target = msgspec.structs.replace(
        metadata.target, minimums=(float(salaries.min()),), maximums=(float(salaries.max()),)
    )
    del tensors["measured.histograms"], tensors["measured.ranges"]
    tensors["measured.points"] = np.array([salaries, version.predict(table).values])[:, :, None]
    warning = f"row 0, column 'email': '{CANARY}: x' was not seen in training"
    summary = dataclasses.replace(version.summary, warnings=(warning,))
    return Version.from_bytes(version_file.serialize_version(summary, tensors | metadata.to_tensors()))


@pytest.mark.parametrize("row_count", [20, 240])
@pytest.mark.parametrize(
    ("spec", "target"),
    [
        (FAST_SPEC, "salary"),
        (dataclasses.replace(FAST_SPEC, encoding="standard"), "salary"),
        (BP(epochs=1), "salary"),
        (Adaline(epochs=1), "salary"),
        (Perceptron(epochs=1), "grade"),
        (LVQ(epochs=1), "grade"),
        (Autoencoder(epochs=1), None),
        (Competitive(epochs=1), None),
        (SOM(epochs=1), None),
    ],
    ids=lambda parameter: getattr(parameter, "kind", parameter),
)
def test_new_version_holds_no_training_values(spec, target, row_count):
    table = make_employees(row_count)
    version = train_version(table, spec=spec, target=(target,) if target else (), group=["team"], **ROLES)
    assert_no_canary_text(version)
    assert redact_version(version) is version
    assert version.get_weights()["encoder.email.levels"][0] == "shared@example.com"
    if not isinstance(spec, LVQ | Competitive | SOM):  # A prototype may equal a row.
        assert_no_exact_values(version, np.r_[table["salary"].values, table["previous_salary"].values, 4321.75])


def test_knots_and_expected_range_do_not_reveal_training_values():
    table = make_employees(40)
    features = {"previous_salary": table["previous_salary"]}
    version = train_version(features, table["salary"].values, spec=dataclasses.replace(FAST_SPEC, validation=0))
    encoder = version.loaded_network.encoder
    knots = encoder.knots[0].astype(np.float64)
    values = knots / np.sqrt(1 - (knots / 3) ** 2) / encoder.scaling.multiplier + encoder.scaling.shift
    minimum, maximum = np.ravel(encoder.scaling.get_expected_range())
    margin = (maximum - minimum) * 1.001 / 3.002
    recovered_values = np.r_[values, minimum + margin, maximum - margin]
    assert np.abs(recovered_values[:, None] - table["previous_salary"].values).min() > 1


def test_update_warnings_do_not_quote_cells():
    parent = train_version(make_employees(120), spec=FAST_SPEC, target=("salary",), ignore=("team",), **ROLES)
    table = make_employees(120, seed=1)
    version = train_version(table, parent=parent)
    assert "row 0, column 'email': the value was not seen in training" in version.summary.warnings
    assert_no_canary_text(version)
    assert_no_exact_values(version, table["salary"].values)


@pytest.mark.parametrize("row_count", [20, 240])
def test_hashed_levels_are_distinguished_from_unseen_levels(row_count):
    table = make_employees(row_count)
    encoder = CategoryEncoder.fit("email", table["email"], 1000, {})
    codes = [encoder.encode_value(level) for level in (f"{CANARY}0.0@example.com", f"{CANARY}0.1@example.com", "new")]
    assert codes == ([(2,), (3,), (-1,)] if row_count < 100 else [(0,), (0,), (-1,)])
    if row_count < 100:
        assert encoder.encode_value(f"{CANARY}0.1@example.com".upper()) == (3,)
        readable_names = ["shared@example.com", *(f"{CANARY}0.{index}@example.com" for index in range(3))]
        assert encoder.matches_levels(np.array(readable_names))
        assert encoder.matches_levels(np.array(encoder.level_names))
        all_hashed = CategoryEncoder("email", tuple(readable_names), ()).hash_levels(0)
        assert encoder.matches_levels(np.array(all_hashed.level_names))
        assert not encoder.matches_levels(np.array(readable_names[::-1]))


@pytest.mark.parametrize("row_count", [20, 240])
def test_redacted_earlier_version_gives_the_same_answers(row_count):
    table = make_employees(row_count)
    spec = MLP(epochs=1, members=1, hidden=(4,), validation=0)
    trained = train_version(table, spec=spec, target=("salary",), ignore=("team", "grade"), **ROLES)
    stored = convert_to_earlier_release(trained, table)
    assert CANARY.encode() in stored.to_bytes()

    redacted = Version.from_bytes(redact_version(stored).to_bytes())
    assert_no_canary_text(redacted)
    assert_no_exact_values(redacted, table["salary"].values)
    assert redact_version(redacted) is redacted
    assert_same_arrays(get_answer_arrays(redacted.predict(table)), get_answer_arrays(stored.predict(table)))
    assert redacted.predict(table).warnings == stored.predict(table).warnings
    assert ReportData.from_version_bytes(redacted.to_bytes()).histograms.sum() == row_count
    # The levels of a small table have unknown counts.
    assert ("shared@example.com" in redacted.get_weights()["encoder.email.levels"]) == (row_count >= 100)


def test_update_of_earlier_version_holds_no_training_values():
    table = make_employees(240)
    trained = train_version(table, spec=FAST_SPEC, target=("salary",), ignore=("team", "grade"), **ROLES)
    version = train_version(make_employees(40, seed=1), parent=convert_to_earlier_release(trained, table))
    assert_no_canary_text(version)
    assert_no_exact_values(version, table["salary"].values)
    assert version.get_weights()["encoder.email.levels"].tolist() == ["shared@example.com"]


@pytest.mark.parametrize("kind", sorted(path.stem for path in GOLDEN_DIRECTORY.glob("*.safetensors")))
def test_redacted_golden_file_has_the_same_network(kind):
    stored = Version.from_bytes((GOLDEN_DIRECTORY / f"{kind}.safetensors").read_bytes())
    redacted = Version.from_bytes(redact_version(stored).to_bytes())
    assert b"measured.points" not in redacted.to_bytes()
    expected_weights = stored.get_weights()
    for name, actual in redacted.get_weights().items():
        if not name.endswith((".levels", "target.range")):
            np.testing.assert_array_equal(actual, expected_weights[name])


def test_elman_weights_have_no_arrays_for_window_positions():
    version = train_version(np.sin(np.arange(60.0))[:, None], spec=Elman(epochs=1, members=1))
    assert [name for name in version.get_weights() if name.startswith("encoder.")] == ["encoder.recent"]
