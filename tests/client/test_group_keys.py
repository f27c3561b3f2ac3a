"""Groups that are identified by several columns, through the SDK, the command line and plain gRPC."""

import grpc
import numpy as np
import pytest
from click.testing import CliRunner

import neurond
from neurond.cli import neurond as neurond_command
from neurond.v1 import service_pb2
from neurond_models.engine.resources import TrainingResources
from neurond_models.training.preparation import prepare_first_training
from tests.models.samples import FAST_SPEC, build_request, build_table

KEYS = [("a", 1), ("a", 2), ("b,c", 1), ("b,c", 2)]
RECORDS = [
    {"store": store, "item": item, "day": day, "units": 100.5 * key_index + day % 2}
    for day in range(40)
    for key_index, (store, item) in enumerate(KEYS)
]
RECORDS_WITHOUT_ITEM = [{key: cell for key, cell in record.items() if key != "item"} for record in RECORDS]


def test_split_holds_out_combinations_of_key_columns():
    stores, items = np.random.default_rng(0).integers(4, size=(2, 400))
    data = build_table(store=stores, item=items, x=np.arange(400) / 7, y=np.arange(400) % 2)
    request = build_request(data=data, target=["y"], group=["store", "item"], spec=neurond.MLP(members=4))
    keys = 4 * stores + items
    for fold in prepare_first_training(request, TrainingResources()).problem.dataset.folds:
        assert not set(keys[fold.train_indices]) & set(keys[fold.validation_indices])
        assert set(stores[fold.train_indices]) == set(items[fold.train_indices]) == {0, 1, 2, 3}


def test_update_inherits_all_key_columns(client):
    model = client.train("key-table", RECORDS, target="units", group=["store", "item"], spec=FAST_SPEC)
    assert "'store' and 'item'" in model.measured_on
    updated_model = client.train("key-table", RECORDS, parent="key-table", spec=neurond.MLP(validation=0.25))
    assert "'store' and 'item'" in updated_model.measured_on
    with pytest.raises(neurond.InvalidDataError, match="no column 'item'"):
        client.train("key-table", RECORDS_WITHOUT_ITEM, parent="key-table")


def test_elman_forecasts_one_series_per_key(client):
    spec = neurond.Elman(window=4, epochs=5)
    client.train("key-series", RECORDS, target="units", time="day", group=["store", "item"], spec=spec)
    client.train("key-series", RECORDS, parent="key-series")
    forecast = client.forecast("key-series", RECORDS, horizon=3)
    assert forecast.groups.tolist() == [["a", "1"], ["a", "2"], ["b,c", "1"], ["b,c", "2"]]
    assert forecast.values.shape == (4, 3)
    assert forecast.baseline[:, 1].tolist() == [1, 101.5, 202, 302.5]
    with pytest.raises(neurond.InvalidDataError, match="no column 'item'"):
        client.forecast("key-series", RECORDS_WITHOUT_ITEM)


@pytest.mark.parametrize("options", [["--group", "store", "--group", "item"], ["--group", "store,item"]])
def test_command_line_uses_all_key_columns(server, client, tmp_path, options):
    path = tmp_path / "sales.csv"
    path.write_text("store,item,x,y\n" + "".join(f"{row % 3},{row % 4},{row / 7},{row % 2}\n" for row in range(60)))
    arguments = ["train", str(path), "--name", "key-cli", "--target", "y", "--epochs", "1", *options]
    result = CliRunner().invoke(neurond_command, [*arguments, "--server", server.address])
    assert result.exit_code == 0, result.output
    assert [column.role for column in client.get_model("key-cli").columns[:2]] == ["group", "group"]


def test_request_with_both_group_fields_is_invalid(server):
    request = service_pb2.TrainRequest(name="key-grpc", group="store", group_columns=["item"], data={"records": "[]"})
    with pytest.raises(grpc.RpcError, match="mutually exclusive") as error:
        server.create_stub().Train(request)
    assert error.value.code() == grpc.StatusCode.INVALID_ARGUMENT
