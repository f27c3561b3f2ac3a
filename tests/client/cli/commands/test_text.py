"""A model with text, through the server and in process."""

import numpy as np

import neurond


def test_text_model_is_explained_reported_and_loaded(run_cli, client, write_file, model_name, tmp_path):
    lines = [f"order {index} was {'great' if index % 2 else 'awful'},{index % 2}" for index in range(60)]
    path = write_file("\n".join(["review,is_happy", *lines]), "reviews.csv")
    run_cli("train", path, "--target", "is_happy", "--name", model_name)

    output = run_cli("explain", model_name, write_file("review\nIt was AWFUL\n")).stdout
    first_word_cells = output.split("Row 1: words")[1].split("effect")[1].split()
    assert first_word_cells[:2] == ["awful", "review"]

    rows = [{"review": "It was great"}]
    client.export_model(model_name, tmp_path / "model.safetensors")
    model = neurond.load(tmp_path / "model.safetensors")
    np.testing.assert_array_equal(model.predict(rows).probabilities, client.predict(model_name, rows).probabilities)
    assert model.explain(rows).words == client.explain(model_name, rows).words
    run_cli("report", model_name, "-o", tmp_path / "report.html")
    assert "review" in (tmp_path / "report.html").read_text()
