"""Time the convolutional network against PyTorch, and measure its accuracy at default settings."""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from harness import call_peer, time_call

import neurond

HIDDEN_SIZE = 64


class NetworkConfig(NamedTuple):
    channels: tuple[int, ...]
    kernel_size: int
    row_count: int  # enough for one epoch to take several seconds in PyTorch

    def build_spec(self) -> neurond.CNN:
        return neurond.CNN(
            channels=self.channels,
            kernel_size=self.kernel_size,
            hidden=(HIDDEN_SIZE,),
            batch_size=64,
            epochs=1,
            validation=0,
            optimizer="adam",
            learning_rate=1e-3,
            schedule="linear",  # at a constant learning rate, the last few batches would determine the accuracy
            dropout=0,
            shift=0,
        )

    def build_peer_arguments(self) -> dict[str, Any]:
        return {"channels": self.channels, "kernel_size": self.kernel_size, "hidden_size": HIDDEN_SIZE}


NETWORKS = {
    "standard": NetworkConfig((16, 32), 3, 60_000),
    "5x5": NetworkConfig((16, 32), 5, 20_000),
    "narrow": NetworkConfig((6, 12), 3, 20_000),
    "odd": NetworkConfig((20, 50), 5, 12_000),
    "deep": NetworkConfig((24, 40, 72), 3, 12_000),
    "wide": NetworkConfig((32, 64), 3, 12_000),
    "widest": NetworkConfig((64, 128), 5, 10_000),
}


def benchmark_training(client: neurond.Client, name: str, options: argparse.Namespace) -> None:
    """Time 1 epoch. neurond's time is the complete `client.train` call, including upload and publishing."""
    config = NETWORKS[name]
    mnist_path = options.data / "mnist.npz"
    peer = call_peer(
        options.peers,
        "cnn_peers.py",
        "time_training",
        data_path=mnist_path,
        row_count=config.row_count,
        epochs=1,
        repeats=options.repeats,
        **config.build_peer_arguments(),
    )

    mnist = dict(np.load(mnist_path))
    images = mnist["x_train"]
    labels = mnist["y_train"]
    spec = config.build_spec()
    client.train(name, images[:100], labels[:100], spec=spec)  # loads the kernels
    train = partial(client.train, name, images[: config.row_count], labels[: config.row_count], spec=spec)
    seconds, _ = time_call(train, options.repeats)
    accuracy = client.evaluate(name, mnist["x_test"], mnist["y_test"]).metrics["accuracy"]
    print(
        f"{name}: {peer['seconds'] / seconds:.2f}x  (neurond {seconds:.2f} s, accuracy {accuracy:.4f}; "
        f"PyTorch {peer['seconds']:.2f} s, accuracy {peer['accuracy']:.4f})"
    )


def benchmark_prediction(client: neurond.Client, options: argparse.Namespace) -> None:
    """Time prediction. PyTorch runs in the caller's process, so the ratio compares it with `neurond.load`."""
    config = NETWORKS["standard"]
    mnist_path = options.data / "mnist.npz"
    mnist = dict(np.load(mnist_path))
    client.train("predict", mnist["x_train"][:2000], mnist["y_train"][:2000], spec=config.build_spec())
    with tempfile.TemporaryDirectory() as directory:
        version_path = Path(directory, "cnn.safetensors")
        client.export_model("predict", version_path)
        local_model = neurond.load(version_path)

    for row_count, repeats in ((1, 500), (1000, 20)):
        peer_seconds = call_peer(
            options.peers,
            "cnn_peers.py",
            "time_prediction",
            data_path=mnist_path,
            row_count=row_count,
            repeats=repeats,
            **config.build_peer_arguments(),
        )
        images = mnist["x_test"][:row_count]
        local_seconds, _ = time_call(partial(local_model.predict, images), repeats)
        server_seconds, _ = time_call(partial(client.predict, "predict", images), repeats)
        print(
            f"predict {row_count}: {peer_seconds / local_seconds:.2f}x  (in process {local_seconds * 1e3:.3f} ms; "
            f"through the server {server_seconds * 1e3:.3f} ms; PyTorch {peer_seconds * 1e3:.3f} ms)"
        )


def benchmark_defaults(client: neurond.Client, dataset_name: str, options: argparse.Namespace) -> None:
    dataset = dict(np.load(options.data / f"{dataset_name}.npz"))
    seconds, _ = time_call(partial(client.train, dataset_name, dataset["x_train"], dataset["y_train"]))
    accuracy = client.evaluate(dataset_name, dataset["x_test"], dataset["y_test"]).metrics["accuracy"]
    print(f"{dataset_name} at default settings: accuracy {accuracy:.4f} in {seconds:.1f} s")


def main() -> None:
    case_names = [*NETWORKS, "predict", "mnist", "fashion_mnist"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=case_names, help="default: all")
    parser.add_argument("--peers", required=True, help="Python interpreter with torch")
    parser.add_argument("--data", type=Path, required=True, help="directory with mnist.npz and fashion_mnist.npz")
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as store, neurond.Client(store=store) as client:
        for name in options.cases or case_names:
            if name in NETWORKS:
                benchmark_training(client, name, options)
            elif name == "predict":
                benchmark_prediction(client, options)
            else:
                benchmark_defaults(client, name, options)


if __name__ == "__main__":
    main()
