"""Checks an environment that has only `neurond-client`, against the server in NEUROND_SERVER."""

import argparse
import asyncio
import importlib
from collections.abc import Callable

import numpy as np

import neurond

ROWS = np.random.default_rng(0).standard_normal((60, 2))
LABELS = np.where(ROWS[:, 0] > 0, "high", "low")
RECORDS = [{"size": f"{x:.2f}", "color": "red" if y > 0 else "blue"} for x, y in ROWS]
SPEC = neurond.Perceptron()


def assert_requires(expected_text: str, function: Callable[[], object]) -> None:
    try:
        function()
    except ModuleNotFoundError as error:
        message = str(error)
    else:
        message = "no error"
    assert expected_text in message, message


async def predict_asynchronously() -> neurond.Answer:
    async with neurond.AsyncClient() as client:
        return await client.predict("arrays", ROWS)


def check_records_and_arrays(client: neurond.Client) -> None:
    for name in neurond.__all__:
        getattr(neurond, name)
    for name, rows in (("arrays", ROWS), ("records", RECORDS)):
        model = client.train(name, rows, LABELS, spec=SPEC, progress=False)
        assert name in str(model)
        assert np.mean(client.predict(name, rows).values == LABELS) > 0.9
        assert client.evaluate(name, rows, LABELS).metrics["accuracy"] > 0.9
        assert client.get_weights(name)
    assert np.mean(asyncio.run(predict_asynchronously()).values == LABELS) > 0.9

    client.export_model("arrays", "arrays.safetensors")
    assert_requires("full neurond package", lambda: neurond.load("arrays.safetensors"))
    assert_requires("full neurond package", lambda: neurond.Client(store="store"))
    assert_requires("full neurond package", lambda: importlib.import_module("neurond.sklearn"))
    assert_requires("neurond-client[files]", lambda: client.predict("records", "rows.csv"))


def check_files(client: neurond.Client, iris_path: str) -> None:
    client.train("iris", iris_path, target="species", spec=SPEC, progress=False)
    assert len(client.predict("iris", iris_path).values) == 150


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", metavar="IRIS_CSV", help="check the extra `files` with this file")
    options = parser.parse_args()
    with neurond.Client() as client:
        if options.files:
            check_files(client, options.files)
        else:
            check_records_and_arrays(client)


if __name__ == "__main__":
    main()
