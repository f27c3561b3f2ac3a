from dataclasses import fields

import numpy as np
import pytest

from neurond.protocol.message_converter import decode_spec, from_message, to_message
from neurond.v1 import model_pb2, service_pb2, spec_pb2
from neurond_models import results
from neurond_models.errors import InvalidArgumentError, InvalidSpecError
from neurond_models.specs import BP, KINDS, MLP, Perceptron

DATACLASS_MESSAGE_PAIRS = [(spec_type, getattr(spec_pb2, spec_type.__name__)) for spec_type in KINDS.values()] + [
    (results.Summary, model_pb2.Summary),
    (results.ColumnInfo, model_pb2.ColumnInfo),
    (results.Epoch, model_pb2.Epoch),
    (results.Progress, model_pb2.Progress),
    (results.Answer, service_pb2.PredictResponse),
    (results.Evaluation, service_pb2.EvaluateResponse),
    (results.Explanation, service_pb2.ExplainResponse),
]


@pytest.mark.parametrize(("dataclass_type", "message_type"), DATACLASS_MESSAGE_PAIRS)
def test_dataclass_and_message_have_same_fields(dataclass_type, message_type):
    field_names = {field.name for field in fields(dataclass_type)} - {"index"}  # the SDK sets it from its input
    assert field_names == set(message_type.DESCRIPTOR.fields_by_name)


def test_spec_message_has_field_for_every_kind():
    assert set(KINDS) == {field.name for field in spec_pb2.Spec.DESCRIPTOR.oneofs_by_name["kind"].fields}


def test_muon_is_encoded_as_variant_of_adamw():
    message = to_message(MLP(optimizer="muon"), spec_pb2.Spec)
    assert message == spec_pb2.Spec(mlp={"optimizer": "adamw"}, muon=True)
    assert decode_spec(message) == MLP(optimizer="muon")
    assert decode_spec(spec_pb2.Spec(mlp={"optimizer": "muon"})) == MLP(optimizer="muon")
    with pytest.raises(InvalidSpecError, match="muon requires the optimizer 'adamw', not 'sgd'"):
        decode_spec(spec_pb2.Spec(mlp={"optimizer": "sgd"}, muon=True))


@pytest.mark.parametrize(
    "spec",
    [
        Perceptron(),
        BP(hidden=(), seed=0, validation=0),
        MLP(hidden=(8, 4), averaging=False, class_weight={"yes": 3}, threshold=0.25),
        MLP(class_weight="balanced", threshold="f1"),
    ],
    ids=repr,
)
def test_spec_round_trip_preserves_set_and_unset_options(spec):
    assert decode_spec(to_message(spec, spec_pb2.Spec)) == spec


@pytest.mark.parametrize("options", [{"epochs": 0}, {"hidden": [4, 0]}, {"threshold": {"number_value": np.nan}}])
def test_decode_spec_rejects_invalid_options(options):
    with pytest.raises(InvalidSpecError, match=next(iter(options))):
        decode_spec(spec_pb2.Spec(mlp=options))


def test_summary_round_trip_preserves_values_and_label_types():
    summary = results.Summary(
        spec=MLP(epochs=2),
        task=None,
        columns=(results.ColumnInfo("age", "number", "feature"),),
        classes=(False, 0, 0.5, "0"),
        metrics={"auc": 0.75},
        baseline={},
        measured_on="20 held-out rows",
        history=(results.Epoch(1, 0.5), results.Epoch(2, 0.25, 0.0)),
        stop_reason="epochs",
        notes=("a note",),
        warnings=(),
        rows=100,
        parameters=5,
        seconds=0.5,
        created="2027-01-01T00:00:00Z",
    )
    actual = from_message(to_message(summary, model_pb2.Summary), results.Summary)
    assert actual == summary
    assert list(map(type, actual.classes)) == [bool, int, float, str]


@pytest.mark.parametrize("raw", [False, True])
def test_decoded_answer_has_writable_arrays(raw):
    answer = results.Answer(np.array(["a"]), probabilities=np.array([[0.25, 0.75]]), version=3)
    actual = from_message(to_message(answer, service_pb2.PredictResponse, raw=raw), results.Answer)
    assert (actual.values.tolist(), actual.probabilities.tolist(), actual.scores) == (["a"], [[0.25, 0.75]], None)
    assert actual.probabilities.flags.writeable


def test_to_message_names_field_with_wrong_type():
    with pytest.raises(InvalidArgumentError, match="max_seconds cannot be 'soon'"):
        to_message({"max_seconds": "soon"}, service_pb2.TrainRequest)
