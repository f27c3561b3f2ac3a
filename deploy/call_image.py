"""Smoke test for the container image: start a server, train, predict, and check that it requires the token.

Usage: `call_image.py PORT HTTP_PORT COMMAND...`, where COMMAND starts a server with those ports on 127.0.0.1.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from urllib.request import Request, urlopen

import neurond

IRIS_PATH = Path(__file__).parents[1] / "tests/data/iris.csv"


def train_and_predict(address: str) -> None:
    with neurond.Client(address) as client:
        start_time = time.perf_counter()
        model = client.train("iris", IRIS_PATH, target="species")
        answer = client.predict("iris", IRIS_PATH)
        print(f"Trained {model} and predicted {len(answer.values)} rows in {time.perf_counter() - start_time:.1f} s")


def predict_over_http(http_port: str) -> None:
    url = f"http://127.0.0.1:{http_port}/v1/models/iris"
    headers = {"authorization": f"Bearer {os.environ['NEUROND_TOKEN']}", "content-type": "application/json"}
    example = json.load(urlopen(Request(url, headers=headers)))["example"]
    answer = json.load(urlopen(Request(f"{url}/predict", json.dumps(example).encode(), headers)))
    print(f"The HTTP port predicted {answer['predictions'][0]['value']}")


def check_authentication(address: str) -> None:
    with neurond.Client(address, token="invalid") as client:
        try:
            client.list_models()
        except neurond.UnauthenticatedError:
            print("The server rejected an invalid token")
        else:
            sys.exit("The server accepted an invalid token; expected UNAUTHENTICATED")


def main(port: str, http_port: str, *command: str) -> None:
    address = f"127.0.0.1:{port}"
    start_time = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        assert server.stdout
        try:
            if not server.stdout.readline():
                sys.exit("The server exited before it printed its address")
            print(f"The server was ready after {time.perf_counter() - start_time:.1f} s")
            train_and_predict(address)
            predict_over_http(http_port)
            check_authentication(address)
        finally:
            server.terminate()
    sys.exit(server.returncode)


if __name__ == "__main__":
    main(*sys.argv[1:])
