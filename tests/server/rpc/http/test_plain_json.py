import gzip
import json

import numpy as np
import pytest
import scipy.sparse

import neurond
from neurond.v1 import service_pb2 as pb
from neurond_server.rpc.http.plain_responses import convert_explanation
from tests.server.samples import RECORDS, X, Y
from tests.support.http_client import send_request
from tests.support.servers import Server


def test_predict_returns_the_sdk_answer_with_one_object_per_row(server, client, table_model):
    records = [RECORDS[0], {"SIZE": "3", "colour": "unseen", "day": None, "extra": [1]}]
    expected = client.predict(table_model, records, threshold=0.01)

    body = send_request(
        server, f"/v1/models/{table_model}%40live/predict", {"records": records, "threshold": 0.01}
    ).json

    assert (body["model"], body["version"], body["warnings"]) == (table_model, 1, list(expected.warnings))
    assert body["predictions"] == [
        {"value": value, "probabilities": {"0": probabilities[0], "1": probabilities[1]}}
        for value, probabilities in zip(expected.values.tolist(), expected.probabilities.tolist(), strict=True)
    ]
    assert body["cell_issues"]["issues"][0]["row_index"] == 1


def test_large_compressed_array_gets_every_row(server, client, model_file):
    rows = np.tile(X, (40, 1))
    body = gzip.compress(json.dumps({"data": rows.tolist()}).encode())

    response = send_request(server, "/v1/models/sample/predict", body, {"content-encoding": "gzip"})

    probabilities = [row["probabilities"]["1"] for row in response.json["predictions"]]
    assert probabilities == client.predict("sample", rows.astype(np.float64)).probabilities[:, 1].tolist()


def test_null_key_is_absent_and_integer_beyond_64_bits_is_a_number(server, client, model_file):
    response = send_request(server, "/v1/models/sample/predict", {"records": None, "data": [[10**20, 0, 0, 0]]})
    expected = client.predict("sample", np.array([[1e20, 0, 0, 0]]))
    assert response.json["predictions"][0]["probabilities"]["1"] == expected.probabilities[0, 1]


def test_no_records_give_no_predictions(server, table_model):
    assert send_request(server, f"/v1/models/{table_model}/predict", {"records": []}).json["predictions"] == []


def test_explain_names_each_column(server, client, table_model):
    path = f"/v1/models/{table_model}/explain"
    expected = client.explain(table_model, RECORDS[:2])
    row = send_request(server, path, {"records": RECORDS[:2]}).json["explanations"][1]
    assert row["attributions"] == dict(zip(expected.columns, expected.attributions[1].tolist(), strict=True))
    assert (row["output"], row["base"]) == (expected.outputs[1], expected.base[1])

    body = {"records": RECORDS, "labels": [record["label"] for record in RECORDS], "overall": True}
    importance = send_request(server, path, body).json["importance"]
    assert list(importance.values()) == client.explain(table_model, RECORDS, overall=True).importance.tolist()


def test_words_of_an_explanation_are_grouped_by_row():
    word = {"column": "review", "word": "good", "attribution": 0.5}
    response = pb.ExplainResponse(columns=["review"], outputs={"numbers": [0, 1]}, words=[word | {"row_index": 1}])
    rows = json.loads(convert_explanation("reviews", response).encode())["explanations"]
    assert [row["words"] for row in rows] == [[], [word]]


def test_forecast_has_one_row_per_series_and_step(server, client, model_name):
    history = [{"shop": shop, "units": (index * 7 + len(shop)) % 5} for shop in ("a", "bb") for index in range(40)]
    client.train(model_name, history, target="units", group="shop", spec=neurond.Elman(epochs=1, window=3, members=1))
    expected = client.forecast(model_name, history, horizon=2)

    rows = send_request(server, f"/v1/models/{model_name}/forecast", {"history": history, "horizon": 2}).json

    assert [(row["group"], row["step"]) for row in rows["predictions"]] == [("a", 1), ("a", 2), ("bb", 1), ("bb", 2)]
    assert [row["value"] for row in rows["predictions"]] == expected.values.ravel().tolist()
    assert_example_succeeds(server, model_name)


def test_forecast_takes_future_and_gives_keys_dates_and_interval(server, client, model_name):
    rows = [{"shop": "a", "item": 7, "day": f"2024-01-{day:02}", "price": day % 3, "y": day} for day in range(1, 21)]
    spec = neurond.Forecaster(horizon=1, covariates=("price",), epochs=1, members=1)
    client.train(model_name, rows, target="y", group=["shop", "item"], spec=spec)

    body = {"history": rows, "future": [{"price": 1}], "interval": 0.8}
    (row,) = send_request(server, f"/v1/models/{model_name}/forecast", body).json["predictions"]

    assert (row["keys"], row["time"]) == ({"shop": "a", "item": 7}, "2024-01-21T00:00:00")
    assert row["lower"] < row["value"] < row["upper"]
    assert_example_succeeds(server, model_name)

    with Server(
        server.store, "--read-only", http=True, env={"NEUROND_TOKEN": "a", "NEUROND_PREDICT_TOKEN": "b"}
    ) as replica:
        page = assert_example_succeeds(replica, model_name, {"authorization": "Bearer b"})
    assert page["spec"] == {"covariates": ["price"]}


def assert_example_succeeds(server, model_name, headers=None):
    """Return the model's page."""
    page = send_request(server, f"/v1/models/{model_name}", headers=headers).json
    response = send_request(server, f"/v1/models/{model_name}/{page['example_route']}", page["example"], headers)
    assert response.status == 200, response.body
    return page


def test_model_page_has_the_columns_and_a_working_example(server, table_model):
    page = send_request(server, f"/v1/models/{table_model}:1").json
    assert (page["version"], page["aliases"], page["kind"], page["classes"]) == (1, ["live"], "mlp", [0, 1])
    assert {column["name"]: column["role"] for column in page["columns"]}["label"] == "target"
    assert_example_succeeds(server, table_model)


def test_sparse_model_has_a_working_example(server, client, model_name):
    client.train(model_name, scipy.sparse.csr_array(X.clip(0)), Y, spec=neurond.MLP(epochs=1, members=1))
    assert_example_succeeds(server, model_name)


def test_values_of_several_targets_are_keyed_by_column(server, client, model_name):
    records = [dict(zip("abcd", row, strict=True)) for row in X.tolist()]
    client.train(model_name, records, target=["c", "d"], spec=neurond.MLP(epochs=1, members=1))
    [expected_values] = client.predict(model_name, records[:1]).values

    response = send_request(server, f"/v1/models/{model_name}/predict", {"records": records[:1]})

    assert response.json["predictions"] == [{"value": dict(zip("cd", expected_values, strict=True))}]


def test_model_list_is_paginated(server, three_version_model):
    path = f"/v1/models?name={three_version_model}&page_size=2"
    first_page = send_request(server, path).json
    last_page = send_request(server, f"{path}&page_token={first_page['next_page_token']}").json
    assert [model["version"] for model in first_page["models"] + last_page["models"]] == [1, 2, 3]
    assert send_request(server, "/v1/models?page_size=99999999999").failure == (400, "INVALID_ARGUMENT")


@pytest.mark.parametrize(
    ("body", "reason", "expected_text"),
    [
        (b"{", "INVALID_ARGUMENT", "truncated"),
        (b"", "INVALID_ARGUMENT", "body is invalid"),
        (b'{"records": [{"size": "\xff"}]}', "INVALID_ARGUMENT", "utf-8"),
        (b'{"records": ' + b"[" * 100_000, "INVALID_ARGUMENT", "body is invalid"),
        (b'{"records": [{"size": NaN}]}', "INVALID_ARGUMENT", "send null"),
        (b'{"records": [{"size": -Infinity}]}', "INVALID_ARGUMENT", "send null"),
        (b'{"records": [{"size": None}]}', "INVALID_ARGUMENT", "at 'None}]}'"),
        ({}, "INVALID_ARGUMENT", "'records'"),
        ({"records": RECORDS, "treshold": 0.5}, "INVALID_ARGUMENT", "treshold"),
        ({"records": RECORDS, "strict": "yes"}, "INVALID_ARGUMENT", "strict"),
        ({"records": RECORDS[0]}, "INVALID_DATA", "must be a list"),
        ({"records": [[1, 2], [3]]}, "INVALID_DATA", "differ in length"),
        ({"records": [RECORDS[0] | {"size": "large"}]}, "INVALID_DATA", "size"),
        ({"records": [RECORDS[0] | {"colour": "z"}], "strict": True}, "INVALID_DATA", "colour"),
    ],
    ids=range(14),
)
def test_invalid_body_is_a_400_that_names_the_cause(server, table_model, body, reason, expected_text):
    response = send_request(server, f"/v1/models/{table_model}/predict", body)
    assert response.failure == (400, reason)
    assert expected_text in response.json["message"]


def test_routing_errors_are_json(server, table_model):
    body = {"records": RECORDS}
    assert send_request(server, "/v1/models/absent/predict", body).failure == (404, "NOT_FOUND")
    assert send_request(server, "/neurond.v1.ModelService/Absent", {}).failure == (404, "UNIMPLEMENTED")
    assert send_request(server, "/v3").failure == (404, "NOT_FOUND")
    assert send_request(server, f"/v1/models/{table_model}/forecast", body).failure == (400, "FAILED_PRECONDITION")
    assert send_request(server, f"/v1/models/{table_model}/predict?strict=1", body).failure == (400, "INVALID_ARGUMENT")
    response = send_request(server, f"/v1/models/{table_model}/predict")
    assert (response.status, response.headers["allow"]) == (405, "POST")
    assert send_request(server, "/healthz", method="HEAD")[::2] == (200, b"")
