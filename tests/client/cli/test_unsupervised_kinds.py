"""The kinds that have no target column, through the command line and the SDK."""

import numpy as np
import pytest

import neurond

MONTHS = np.datetime64("2010-01") + np.arange(120)
SALES = 50 + 10 * np.sin(np.arange(120) * np.pi / 6)


def test_grouped_series_file_supports_train_forecast_update_and_evaluate(run_cli, client, write_file, model_name):
    lines = [
        f"a,{month},{sales:.2f},x\nb,{month},{sales + 5:.2f},x\n" for month, sales in zip(MONTHS, SALES, strict=True)
    ]
    path = write_file("shop,month,sales,note\n" + "".join(lines), f"{model_name}.csv")
    for _ in range(2):  # the second run must be allowed to reuse the default model name
        run_cli("train", path, "--kind", "elman", "--target", "sales", "--group", "shop", "--members", 1)

    rows = run_cli("forecast", model_name, path, "--horizon", 3).parse_csv()
    assert [(row["shop"], row["step"]) for row in rows] == [(shop, step) for shop in "ab" for step in "123"]
    np.testing.assert_allclose([float(row["prediction"]) for row in rows], np.r_[SALES[:3], SALES[:3] + 5], atol=1)
    assert float(rows[0]["baseline"]) == pytest.approx(SALES[-12])
    assert run_cli("update", model_name, path, "--json").parse_json()["version"] == 3
    assert client.evaluate(model_name, path).metrics["rmse"] < 1


def test_forecast_of_list_matches_between_server_and_local_model(client, tmp_path, model_name):
    model = client.train(model_name, SALES.tolist(), spec=neurond.Elman(epochs=3))
    forecast = client.forecast(model_name, SALES.tolist(), horizon=12)
    assert (forecast.values.shape, forecast.groups, forecast.version) == ((12,), None, model.version)
    export_path = tmp_path / "model.safetensors"
    client.export_model(model_name, export_path)
    np.testing.assert_array_equal(neurond.load(export_path).forecast(SALES, horizon=12).values, forecast.values)

    with pytest.raises(neurond.InvalidArgumentError, match="horizon"):
        client.forecast(model_name, SALES, horizon=0)
    with pytest.raises(neurond.FailedPreconditionError, match="use forecast"):
        client.predict(model_name, SALES[:, None])


def test_duplicate_time_error_numbers_both_rows_as_file_rows(run_cli, write_file, model_name):
    lines = [f"{month},{sales:.2f}\n" for month, sales in zip(MONTHS, SALES, strict=True)]
    path = write_file("month,sales\n" + "".join(lines), f"{model_name}.csv")
    run_cli("train", path, "--kind", "elman", "--target", "sales", "--members", 1, "--epochs", 1)
    lines[2] = lines[1]
    path.write_text("month,sales\n" + "".join(lines))
    output = run_cli("forecast", model_name, path, exit_code=1)
    assert "data row 3, column 'month': data row 2 has the same time" in output.stderr


def test_som_predicts_nearest_unit_and_distance(run_cli, client, iris_path, model_name):
    options = ["--kind", "som", "--ignore", "species", "--grid", "11x7", "--topology", "hexagonal"]
    run_cli("train", iris_path, "--name", model_name, *options)
    weights = client.get_weights(model_name)
    rows = run_cli("predict", model_name, iris_path).parse_csv()
    assert weights["u_matrix"].shape == (11, 7)
    np.testing.assert_array_equal(np.bincount([int(row["prediction"]) for row in rows], minlength=77), weights["sizes"])
    expected_distance = client.get_model(model_name).metrics["quantisation_error"]
    assert np.mean([float(row["score"]) for row in rows]) == pytest.approx(expected_distance, rel=1e-5)


@pytest.mark.parametrize("dtype", [bool, np.int8])
def test_hopfield_recall_preserves_shape_and_dtype(client, model_name, dtype):
    patterns = (np.random.default_rng(0).random((3, 6, 7)) < 0.5).astype(dtype)
    client.train(model_name, patterns, spec=neurond.Hopfield())
    corrupted_patterns = patterns.copy()
    corrupted_patterns[:, 0, :4] = corrupted_patterns[:, 0, :4] == 0
    np.testing.assert_array_equal(client.predict(model_name, corrupted_patterns).values, patterns, strict=True)


def test_decode_of_predicted_codes_equals_predicted_reconstruction(run_cli, model_name, penguins_path, write_file):
    run_cli("train", penguins_path, "--kind", "autoencoder", "--code-size", 2, "--epochs", 5, "--name", model_name)
    predictions = run_cli("predict", model_name, penguins_path)
    actual = run_cli("decode", model_name, write_file(predictions.stdout), "--keep", "score").parse_csv()
    assert {"score", "prediction_body_mass_g"} < actual[0].keys()
    assert actual == [{name: row[name] for name in actual[0]} for row in predictions.parse_csv()]


def test_autoencoder_ignores_labels_in_npz_file(run_cli, client, model_name, tmp_path):
    images = np.random.default_rng(0).integers(256, size=(50, 4, 5), dtype=np.uint8)
    data_path = tmp_path / "images.npz"
    np.savez(data_path, x=images, y=np.arange(50) % 2)
    run_cli("train", data_path, "--kind", "autoencoder", "--epochs", 2, "--name", model_name)
    client.update(model_name, data_path)
    assert client.evaluate(model_name, data_path).rows == 50

    answer = client.predict(model_name, images)
    decoded = client.decode(model_name, answer.codes)
    assert (decoded.version, decoded.values.shape) == (2, images.shape)
    np.testing.assert_array_equal(decoded.values, answer.values, strict=True)

    export_path = tmp_path / "model.safetensors"
    client.export_model(model_name, export_path)
    np.testing.assert_array_equal(neurond.load(export_path).decode(answer.codes).values, answer.values, strict=True)


def test_decode_rejects_model_that_is_not_autoencoder(run_cli, client, penguin_model, penguins_path):
    assert "not an autoencoder" in run_cli("decode", penguin_model, penguins_path, exit_code=2).stderr
    with pytest.raises(neurond.FailedPreconditionError, match="no codes"):
        client.decode(penguin_model, [[0.5, 1]])
