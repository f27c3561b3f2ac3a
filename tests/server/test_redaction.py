"""The server removes training values from an earlier release's version in every response, and keeps its file."""

import neurond
from tests.models.samples import FAST_SPEC, convert_to_records, train_version
from tests.models.versions.test_redaction import CANARY, ROLES, convert_to_earlier_release, make_employees


def test_responses_omit_training_values_of_earlier_version(start_server, tmp_path):
    table = make_employees(40)
    spec = neurond.MLP(**FAST_SPEC.get_set_options(), validation=0)
    trained = train_version(table, spec=spec, target=("salary",), ignore=("team", "grade"), **ROLES)
    stored_content = convert_to_earlier_release(trained, table).to_bytes()
    path = tmp_path / "salaries.safetensors"
    path.write_bytes(stored_content)

    client = start_server().create_client()
    models = [client.import_model("salaries", path), client.get_model("salaries"), *client.list_models()]
    assert all(model.warnings == ("row 0, column 'email': the value was not seen in training",) for model in models)
    assert CANARY not in str(client.get_weights("salaries")["encoder.email.levels"])

    client.export_model("salaries", path)
    assert CANARY.encode() not in path.read_bytes()
    records = convert_to_records(table)
    assert neurond.load(path).predict(records).values.tolist() == client.predict("salaries", records).values.tolist()
    assert (tmp_path / "store/models/salaries/1.safetensors").read_bytes() == stored_content
