import pytest

import neurond


def test_skipped_rows_are_noted_in_each_result(client, tmp_path):
    path = tmp_path / "table.csv"
    rows = "".join(f"{index},{index * 2.5}\n" for index in range(40))
    path.write_text(f"rain,yield\nmm,tonnes\n{rows}Source: Office\n")
    expected = ("skipped 1 row of titles or units above the data", "skipped 1 row of notes below the data")

    model = client.train("noted", path, target="yield", spec=neurond.MLP(members=1, epochs=1))
    assert (model.rows, model.notes[:2]) == (40, expected)
    assert client.predict("noted", path).warnings == expected
    assert client.evaluate("noted", path).warnings == expected
    with pytest.warns(UserWarning, match="skipped 1 row"):
        client.explain("noted", path)
    client.export_model("noted", tmp_path / "model.safetensors")
    assert neurond.load(tmp_path / "model.safetensors").predict(path).warnings == expected
