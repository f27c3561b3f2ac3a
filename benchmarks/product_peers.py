"""The peers of `benchmarks.product`. Each performs the operations in process, through its library's usual API.

Libraries are imported on demand, because the startup time is measured and no interpreter has all of them.
"""

import io
import math
import os
import pickle
import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from harness import handle_peer_call, time_call, time_warm_call

MAX_TIMED_STEPS = 50
MAX_UPDATE_EPOCHS = 10
MAX_IMPORTANCE_ROWS = 5000
FORECAST_HORIZON = 12
# The operations that read each input file.
OPERATIONS_BY_DATASET = {
    "train": ("train", "predict", "evaluate"),
    "update": ("update", "importance"),
    "explain": ("explain",),
}


class Peer:
    """A model with scikit-learn's interface, at its default settings. The `time_*` methods return seconds."""

    # The modules that a script would import to use this peer. The last one becomes `self.library`.
    module_names: tuple[str, ...] = ("numpy",)

    def __init__(self, spec: dict[str, Any]) -> None:
        self.spec = spec  # the resolved options of neurond's model
        modules = [import_module(name) for name in self.module_names]
        self.library = modules[-1]
        self.model: Any = None

    def build_estimator(self) -> Any:
        raise NotImplementedError

    def time_training(self, x: Any, y: Any) -> float:
        seconds, self.model = time_call(lambda: self.build_estimator().fit(x, y))
        return seconds

    def time_update(self, x: Any, y: Any) -> float:
        def update_model() -> None:
            for _ in range(min(MAX_UPDATE_EPOCHS, self.spec["epochs"])):
                self.model.partial_fit(x, y)

        return time_warm_call(update_model)

    def time_importance(self, x: Any) -> float:
        """Estimate the time of permutation importance, which predicts the rows once per column and repeat."""
        rows = x[:MAX_IMPORTANCE_ROWS]
        repeats = min(10, MAX_IMPORTANCE_ROWS // len(rows))
        return time_warm_call(partial(self.predict, rows)) * repeats * math.prod(x.shape[1:])

    def predict(self, x: Any) -> Any:
        if hasattr(self.model, "predict_proba"):
            return self.model.predict_proba(x)
        return self.model.decision_function(x)

    def evaluate(self, x: Any, y: Any) -> Any:
        scores = self.predict(x)
        metrics = import_module("sklearn.metrics")
        if y is None:
            return scores.mean()
        _, class_indices = np.unique(y, return_inverse=True)
        start = 1 if scores.shape[1] == 2 else 0  # with 2 classes, only the positive class is scored
        for class_index in range(start, min(scores.shape[1], class_indices.max() + 1)):
            metrics.roc_auc_score(class_indices == class_index, scores[:, class_index])
            metrics.average_precision_score(class_indices == class_index, scores[:, class_index])
        return metrics.confusion_matrix(class_indices, scores.argmax(1))

    def explain(self, x: Any) -> Any:
        return self.model.coef_[self.model.predict(x)] * x

    def serialize_weights(self) -> bytes:
        return pickle.dumps(self.model)


class LightGBM(Peer):
    module_names = ("pandas", "lightgbm")

    def build_estimator(self) -> Any:
        return self.library.LGBMClassifier(verbose=-1)

    def time_update(self, x: Any, y: Any) -> float:
        def add_trees() -> None:
            self.build_estimator().set_params(n_estimators=10).fit(x, y, init_model=self.model)

        return time_warm_call(add_trees)

    def explain(self, x: Any) -> Any:
        return self.model.predict(x, pred_contrib=True)


class MLPClassifier(Peer):
    module_names = ("pandas", "sklearn.neural_network")

    def build_estimator(self) -> Any:
        return self.library.MLPClassifier(early_stopping=True, n_iter_no_change=2)

    def time_update(self, x: Any, y: Any) -> float:
        # partial_fit does not support early stopping.
        self.model.early_stopping = False
        self.model.best_loss_ = math.inf
        return super().time_update(x, y)

    def explain(self, x: Any) -> Any:
        """Run only the forward passes of integrated gradients."""
        return [self.predict(x.iloc[[row_index] * 256]) for row_index in range(len(x))]


class Perceptron(Peer):
    module_names = ("sklearn.linear_model",)

    def build_estimator(self) -> Any:
        return self.library.Perceptron()


class SGDClassifier(Peer):
    module_names = ("sklearn.linear_model",)

    def build_estimator(self) -> Any:
        return self.library.SGDClassifier("squared_error", learning_rate="constant", eta0=1e-3, average=True)


class KMeans(Peer):
    module_names = ("sklearn.cluster",)

    def build_estimator(self) -> Any:
        return self.library.KMeans()

    def time_update(self, x: Any, y: Any) -> float:
        return time_warm_call(lambda: self.library.KMeans(init=self.model.cluster_centers_).fit(x))

    def predict(self, x: Any) -> Any:
        return self.model.transform(x).min(1)


class MiniSom(Peer):
    module_names = ("minisom",)

    def time_training(self, x: Any, y: Any) -> float:
        self.model = self.library.MiniSom(*self.spec["grid"], x.shape[1])
        return self.time_update(x, y)

    def time_update(self, x: Any, y: Any) -> float:
        """Estimate the time of 1 epoch from the first 1,000 rows."""
        rows = x[:1000]
        return time_warm_call(lambda: self.model.train(rows, len(rows))) * len(x) / len(rows)

    def predict(self, x: Any) -> Any:
        return self.model.quantization(x)

    def serialize_weights(self) -> bytes:
        return self.model.get_weights().tobytes()


class NumpyHopfield(Peer):
    """The pseudo-inverse rule in NumPy."""

    def time_training(self, x: Any, y: Any) -> float:
        self.patterns = x.astype(np.float32)
        seconds, self.model = time_call(lambda: np.linalg.pinv(self.patterns) @ self.patterns)
        return seconds

    def time_update(self, x: Any, y: Any) -> float:
        return self.time_training(self.patterns, y)

    def predict(self, x: Any) -> Any:
        """Return the states after 1 synchronous update, and their energies."""
        states = np.sign(x @ self.model)
        return states, (states @ self.model * states).sum(1)


class DirectoryScan(Peer):
    """The peer for listing a store. It has no model."""

    def time_training(self, x: Any, y: Any) -> float:
        return 0


class TorchMLP(Peer):
    """neurond's network in PyTorch. Up to 50 steps are timed, and the time is scaled to neurond's step count."""

    module_names = ("torch",)
    activation_name = "ReLU"

    @property
    def member_count(self) -> int:
        return self.spec.get("members", 1)

    def build_dense_layers(self, *widths: int) -> Any:
        nn = self.library.nn
        activation_type = getattr(nn, self.activation_name)
        layers = []
        for input_count, output_count in pairwise(widths):
            layers += [nn.Linear(input_count, output_count), activation_type()]
        return nn.Sequential(*layers[:-1])

    def build_network(self, x: Any, y: Any) -> Any:
        return self.build_dense_layers(x.shape[1], *self.spec["hidden"], int(y.max()) + 1)

    def to_tensor(self, x: Any) -> Any:
        return self.library.as_tensor(np.asarray(x)).float()

    def forward(self, x: Any) -> Any:
        return self.model(x)

    def compute_loss(self, x: Any, y: Any) -> Any:
        return self.library.nn.functional.cross_entropy(self.forward(x), y)

    def time_training(self, x: Any, y: Any) -> float:
        self.model = self.build_network(x, y)
        return self.time_epochs(x, y, self.spec["epochs"] * (1 - self.spec["validation"]))

    def time_update(self, x: Any, y: Any) -> float:
        return self.time_epochs(x, y, min(MAX_UPDATE_EPOCHS, self.spec["epochs"]))

    def time_epochs(self, x: Any, y: Any, epochs: float) -> float:
        torch = self.library
        inputs = self.to_tensor(x)
        targets = torch.zeros(len(x)) if y is None else torch.tensor(y)
        optimizer = torch.optim.AdamW(self.model.parameters(), fused=True)
        batches = torch.randperm(len(inputs)).split(self.spec["batch_size"])

        def run_steps() -> None:
            for row_indices in batches[:MAX_TIMED_STEPS]:
                optimizer.zero_grad()
                self.compute_loss(inputs[row_indices], targets[row_indices]).backward()
                optimizer.step()

        run_steps()  # warmup
        epoch_seconds = time_warm_call(run_steps) * max(1, len(batches) / MAX_TIMED_STEPS)
        return epoch_seconds * epochs * self.member_count

    def predict(self, x: Any) -> Any:
        batch_size = 100 if x.ndim > 2 else 4096
        with self.library.inference_mode():
            outputs = []
            for batch in self.to_tensor(x).split(batch_size):
                outputs.append(sum(self.forward(batch).softmax(1) for _ in range(self.member_count)))
            return self.library.cat(outputs).numpy()

    def explain(self, x: Any) -> Any:
        """Return integrated gradients for each row and member, with as many points on the path as neurond uses."""
        torch = self.library
        point_count = 256 if self.spec.get("activation") == "relu" else 48
        fractions = torch.linspace(0, 1, point_count)
        attributions = []
        for row in self.to_tensor(x).repeat_interleave(self.member_count, 0):
            path = torch.einsum("p,...->p...", fractions, row).requires_grad_()
            (gradients,) = torch.autograd.grad(self.forward(path).log_softmax(1)[:, 0].sum(), path)
            attributions.append(gradients.mean(0) * row)
        return attributions


class TorchBP(TorchMLP):
    activation_name = "Sigmoid"


class TorchAutoencoder(TorchMLP):
    def build_network(self, x: Any, y: Any) -> Any:
        hidden = self.spec["hidden"]
        return self.build_dense_layers(x.shape[1], *hidden, self.spec["code_size"], *reversed(hidden), x.shape[1])

    def compute_loss(self, x: Any, y: Any) -> Any:
        return (self.forward(x) - x).square().mean()


class TorchLVQ(TorchMLP):
    def build_network(self, x: Any, y: Any) -> Any:
        class_count = int(y.max()) + 1
        return self.build_dense_layers(x.shape[1], self.spec["prototypes"] * class_count)

    def forward(self, x: Any) -> Any:
        """Return the negative distance to the nearest prototype of each class. Each weight row is a prototype."""
        distances = self.library.cdist(x, self.model[0].weight)
        return -distances.view(len(x), -1, self.spec["prototypes"]).amin(2)


class TorchCNN(TorchMLP):
    def build_network(self, x: Any, y: Any) -> Any:
        nn = self.library.nn
        channels = self.spec["channels"]
        layers = []
        for input_channels, output_channels in pairwise([1, *channels]):
            layers += [nn.Conv2d(input_channels, output_channels, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()]
        pooled_size = x.shape[1] // 2 ** len(channels)
        dense_layers = self.build_dense_layers(channels[-1] * pooled_size**2, *self.spec["hidden"], 10)
        return nn.Sequential(*layers, nn.Flatten(), dense_layers).to(memory_format=self.library.channels_last)

    def forward(self, x: Any) -> Any:
        return self.model(x[..., None].permute(0, 3, 1, 2) / 255)


class TorchRNN(TorchMLP):
    def build_network(self, x: Any, y: Any) -> Any:
        nn = self.library.nn
        (unit_count,) = self.spec["hidden"]
        return nn.ModuleList([nn.RNN(1, unit_count, batch_first=True), nn.Linear(unit_count, 1)])

    def to_tensor(self, x: Any) -> Any:
        """Return the sliding windows of the series, shape (window_count, window, 1)."""
        return super().to_tensor(x).unfold(0, self.spec["window"], 1).mT

    def forward(self, x: Any) -> Any:
        recurrent_layer, output_layer = self.model
        _, final_states = recurrent_layer(x)
        return output_layer(final_states[0])

    def compute_loss(self, x: Any, y: Any) -> Any:
        return (self.forward(x) - x[:, -1]).square().mean()

    def time_epochs(self, x: Any, y: Any, epochs: float) -> float:
        return super().time_epochs(x, np.zeros(len(x)), epochs)

    def predict(self, x: Any) -> Any:
        """Run the last window once per forecast step."""
        predict_windows = super().predict
        return [predict_windows(x[-self.spec["window"] :]) for _ in range(FORECAST_HORIZON)]

    def evaluate(self, x: Any, y: Any) -> Any:
        return super().predict(x).mean()


PEER_TYPES = {
    peer_type.__name__: peer_type
    for peer_type in (
        DirectoryScan,
        KMeans,
        LightGBM,
        MiniSom,
        MLPClassifier,
        NumpyHopfield,
        Perceptron,
        SGDClassifier,
        TorchAutoencoder,
        TorchBP,
        TorchCNN,
        TorchLVQ,
        TorchMLP,
        TorchRNN,
    )
}


def read_dataset(path: str) -> tuple[Any, Any]:
    """Return the features and the labels of an NPZ or CSV file. The labels are None if the file has none."""
    if path.endswith(".npz"):
        arrays = np.load(path)
        return arrays["X"], arrays.get("y")
    frame = import_module("pandas").read_csv(path, engine="pyarrow")
    frame = frame.astype(dict.fromkeys(frame.select_dtypes("str"), "category"))
    labels = frame.pop("y").cat.codes.to_numpy(np.int64)
    return frame, labels


def copy_with_fsync(path: str) -> None:
    content = Path(path).read_bytes()
    with tempfile.TemporaryFile() as file:
        file.write(content)
        file.flush()
        os.fsync(file)


def scan_store(store: str) -> None:
    """Read the first 8 KiB of every file of every model."""
    for model_directory in os.scandir(Path(store, "models")):
        for entry in os.scandir(model_directory):
            with open(entry, "rb", buffering=0) as file:  # noqa: PTH123
                file.read(8192)


def time_report() -> float:
    """Return the seconds to import Matplotlib and draw a curve and a matrix, which most reports contain."""
    start_time = time.perf_counter()
    for method_name in ("plot", "imshow"):
        figure = import_module("matplotlib.figure").Figure(layout="constrained")
        getattr(figure.add_subplot(), method_name)(np.eye(3))
        figure.savefig(io.BytesIO(), format="svg")
    return time.perf_counter() - start_time


def time_operations(
    peer_name: str, spec: dict[str, Any], paths: dict[str, str], operations: list[str], launch_time: float
) -> dict[str, float]:
    """Return the seconds for each of `operations`, for "start", and for "read for OPERATION".

    `launch_time` is the caller's `time.time()` just before it started this process.
    """
    peer = PEER_TYPES[peer_name](spec)
    durations = {"start": time.time() - launch_time}
    import_module("sklearn.metrics")  # so that "evaluate" does not include the import

    datasets = {}
    for name, dataset_operations in OPERATIONS_BY_DATASET.items():
        is_small = name == "explain" or Path(paths[name]).stat().st_size < 2**26
        seconds, datasets[name] = time_call(partial(read_dataset, paths[name]), repeats=2 if is_small else 1)
        for operation in dataset_operations:
            durations[f"read for {operation}"] = seconds
    durations["read"] = durations["read for train"]
    x, y = datasets["train"]
    update_x, update_y = datasets["update"]
    explain_x, _ = datasets["explain"]

    durations["train"] = peer.time_training(x, y)
    if durations["train"] < 0.5:  # the first run of a fast peer is a warmup
        durations["train"] = peer.time_training(x, y)

    calls: dict[str, Callable[[], Any]] = {
        "predict": partial(peer.predict, x),
        "evaluate": partial(peer.evaluate, x, y),
        "explain": partial(peer.explain, explain_x),
        "weights": peer.serialize_weights,
        "export": partial(copy_with_fsync, paths["version"]),
        "list": partial(scan_store, paths["store"]),
    }
    for operation, call in calls.items():
        if operation in operations or operation == "export":
            durations[operation] = time_warm_call(call)
    if "importance" in operations:
        durations["importance"] = peer.time_importance(update_x)

    # neurond's training and update calls end with a durable file, so the peer's times include writing one.
    durations["train"] += durations["export"]
    if "update" in operations:
        durations["update"] = peer.time_update(update_x, update_y) + durations["export"]
    return durations


if __name__ == "__main__":
    handle_peer_call(time_operations, time_report)
