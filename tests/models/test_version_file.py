"""Version files are untrusted input. Most tests corrupt a field and recompute the checksum to reach later checks."""

import contextlib
import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from neurond_models import specs, version_file
from neurond_models.engine.resources import TrainingResources
from neurond_models.errors import DamagedVersionError, InvalidArgumentError
from neurond_models.training.pipeline import train
from neurond_models.versions.version import Version
from tests.models.cases import CASES
from tests.models.samples import compute_answer_arrays, train_version

parametrize_all_cases = pytest.mark.parametrize("case", CASES)


@cache
def build_summary_and_tensors(case):
    version = train(CASES[case], TrainingResources())
    return version.summary, version_file.read_tensors(version.to_bytes())


def load_version(summary, tensors):
    version = Version.from_bytes(version_file.serialize_version(summary, tensors))
    version.load_network()
    return version


def is_rejected(summary, tensors):
    try:
        load_version(summary, tensors)
    except DamagedVersionError:
        return True
    return False


def assert_rejected_or_usable(case, summary, tensors):
    """Load, predict and update, and allow only validation errors.

    A mutated file that is still consistent is a different model, which may reject the rows but must not crash.
    """
    request = CASES[case]
    with contextlib.suppress(DamagedVersionError, InvalidArgumentError), np.errstate(all="ignore"):
        version = load_version(summary, tensors)
        version.get_weights()
        compute_answer_arrays(version, request.data)
        train_version(request.data, request.labels, parent=version)


def omit_key(mapping, omitted_key):
    return {key: value for key, value in mapping.items() if key != omitted_key}


def generate_mutations(value):
    """Yield copies of a JSON value, each with 1 mutation that could change an array size."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield omit_key(value, key)
            for mutated_item in generate_mutations(item):
                yield value | {key: mutated_item}
    elif isinstance(value, list | tuple) and value:
        yield from ([], list(value[1:]), [*value, value[-1]])
        for mutated_item in generate_mutations(value[0]):
            yield [mutated_item, *value[1:]]
    elif type(value) is int:
        yield from (value - 1, value + 1, -1)


@parametrize_all_cases
def test_load_rejects_missing_tensor_or_wrong_shape_or_dtype(case):
    summary, tensors = build_summary_and_tensors(case)
    assert not is_rejected(summary, tensors)
    for name, tensor in tensors.items():
        if name.startswith("measured."):  # These tensors are optional, and are used only for plots.
            continue
        assert is_rejected(summary, omit_key(tensors, name)), name
        corrupt_tensors = [
            tensor[:-1],
            tensor[..., 1:],
            np.concatenate([tensor, tensor]),
            np.zeros(tensor.shape, np.float16),
        ]
        for corrupt_tensor in corrupt_tensors:
            assert is_rejected(summary, tensors | {name: corrupt_tensor}), (
                name,
                corrupt_tensor.shape,
                corrupt_tensor.dtype,
            )


@parametrize_all_cases
def test_extreme_tensor_values_do_not_crash(case):
    summary, tensors = build_summary_and_tensors(case)
    for name, tensor in tensors.items():
        if name.startswith(("member1", "member2", "state.member")):
            continue
        extreme_values = (np.nan, np.inf, -3e38) if tensor.dtype.kind == "f" else (0, -1, 2**62)
        for value in extreme_values:
            corrupt_tensor = np.full(tensor.shape, value).astype(tensor.dtype)
            assert_rejected_or_usable(case, summary, tensors | {name: corrupt_tensor})


@parametrize_all_cases
def test_mutated_spec_does_not_crash(case):
    summary, tensors = build_summary_and_tensors(case)
    document = version_file.spec_to_json(summary.spec)
    mutations = list(generate_mutations(document))
    mutations += [{"kind": kind} for kind in specs.KINDS]
    mutations += [document | {"encoding": encoding} for encoding in ("none", "standard", "embedding")]
    for mutation in mutations:
        try:
            spec = version_file.spec_from_json(mutation)
        except InvalidArgumentError, KeyError, TypeError:
            continue
        assert_rejected_or_usable(case, replace(summary, spec=spec), tensors)


@parametrize_all_cases
def test_mutated_metadata_does_not_crash(case):
    summary, tensors = build_summary_and_tensors(case)
    for mutation in generate_mutations(json.loads(tensors["setup"].tobytes())):
        metadata_tensor = np.frombuffer(json.dumps(mutation).encode(), np.uint8)
        assert_rejected_or_usable(case, summary, tensors | {"setup": metadata_tensor})


@parametrize_all_cases
def test_load_rejects_summary_with_mismatched_columns_or_classes(case):
    summary, tensors = build_summary_and_tensors(case)
    assert is_rejected(replace(summary, columns=summary.columns[1:]), tensors)
    assert is_rejected(replace(summary, classes=("unknown_a", "unknown_b")), tensors)


def test_load_rejects_spec_that_would_exhaust_memory():
    summary, tensors = build_summary_and_tensors("mlp_table")
    assert is_rejected(replace(summary, spec=replace(summary.spec, hidden=(10**6, 10**6))), tensors)


def test_from_bytes_detects_truncation_and_bit_flips():
    content = version_file.serialize_version(*build_summary_and_tensors("perceptron_array"))
    for offset in range(0, len(content), 3):
        truncated_content = content[:offset]
        bit_flipped_content = content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :]
        for corrupt_content in (truncated_content, bit_flipped_content):
            with pytest.raises(DamagedVersionError):
                Version.from_bytes(corrupt_content)


def test_from_bytes_reports_unsupported_format_number():
    content = version_file.serialize_version(*build_summary_and_tensors("perceptron_array"))
    with pytest.raises(DamagedVersionError, match="format 3"):
        Version.from_bytes(content.replace(rb"\"format\":2", rb"\"format\":3"))
