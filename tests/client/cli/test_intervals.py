import numpy as np

import neurond


def test_predict_writes_bounds(run_cli, client, write_file, model_name):
    x = np.arange(100.0)
    client.train(model_name, {"x": x, "y": x + np.sin(x)}, target="y", spec=neurond.MLP(epochs=2, members=2))
    path = write_file("x\n3\n50\n")
    rows = run_cli("predict", model_name, path, "--interval", 0.8).parse_csv()
    answer = client.predict(model_name, path, interval=0.8)
    assert [{name: float(cell) for name, cell in row.items()} for row in rows] == answer.to_pandas().to_dict("records")
    assert list(rows[0]) == ["prediction", "lower", "upper"]
    assert "between 0 and 1" in run_cli("predict", model_name, path, "--interval", 80, exit_code=1).stderr
