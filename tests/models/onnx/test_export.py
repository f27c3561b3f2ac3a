"""Exported graphs that take a matrix must match `Version.predict`."""

import json

import numpy as np
import onnx
import pytest

from neurond_models.data import convert_to_columns
from neurond_models.onnx.export import export_onnx
from neurond_models.specs import BP, CNN, MLP, Adaline, Autoencoder, Perceptron
from tests.models.onnx.runtimes import assert_outputs_match, run_onnxruntime, run_reference_evaluator
from tests.models.samples import train_version

RNG = np.random.default_rng(0)
LATENT = RNG.normal(size=(300, 4))
IMAGES = RNG.integers(256, size=(300, 7, 6, 3)).astype(np.float32)

# The columns have a large offset, a small scale, a constant value, binary values, and missing values.
X_TRAIN = np.c_[LATENT[:, 0] + 2000, LATENT[:, 1] * 1e-4, np.ones(300), LATENT[:, 2] > 0, LATENT[:, 3]].astype(
    np.float32
)
X_TRAIN[::9, 4] = np.nan
X_TEST = np.r_[X_TRAIN, X_TRAIN[:20] * 1.001, X_TRAIN[:20] * -3, np.where(np.eye(5), np.nan, X_TRAIN[1:6])].astype(
    np.float32
)

Y_BINARY = LATENT[:, 0] > 0.5
Y_MULTICLASS = np.array(["a", "b", "是"])[np.digitize(LATENT[:, 1], [-0.5, 0.8])]
Y_MULTILABEL = (LATENT[:, :3] > 0).astype(np.int64)
Y_REGRESSION = 5 * LATENT[:, 0] + LATENT[:, 1] ** 2 + 20

TABULAR_CASES = {
    "mlp_binary": (MLP(), Y_BINARY),
    "mlp_string_labels": (MLP(class_weight="balanced"), Y_MULTICLASS),
    "mlp_regression": (MLP(), Y_REGRESSION),
    "mlp_multilabel": (MLP(), Y_MULTILABEL),
    "mlp_threshold": (MLP(threshold="f1", members=2), Y_BINARY * 5),
    "mlp_standard_multioutput": (
        MLP(encoding="standard", activation="tanh", members=1, dropout=0.2),
        LATENT[:, :2] * 9,
    ),
    "mlp_standard_relu": (MLP(encoding="standard", activation="relu", members=3), Y_MULTICLASS),
    "bp_binary": (BP(epochs=30), Y_BINARY * 1.5),
    "bp_multiclass": (BP(epochs=30), Y_MULTICLASS),
    "bp_regression": (BP(epochs=30), Y_REGRESSION),
    "perceptron_binary": (Perceptron(), Y_BINARY * 2 - 1),
    "perceptron_multiclass": (Perceptron(), Y_MULTICLASS),
    "adaline_multilabel": (Adaline(epochs=20), Y_MULTILABEL),
    "adaline_regression": (Adaline(epochs=20), Y_REGRESSION),
}
IMAGE_CASES = {
    "autoencoder": (Autoencoder(epochs=2, code_size=5), None),
    "cnn": (CNN(epochs=2, channels=(5, 3), hidden=(9,), shift=1), Y_MULTICLASS),
    "cnn_even_kernel_size": (CNN(epochs=2, channels=(4,), kernel_size=2, members=2), Y_REGRESSION),
}


@pytest.fixture(scope="module", params=[*TABULAR_CASES, *IMAGE_CASES])
def version_and_rows(request):
    if request.param in IMAGE_CASES:
        spec, labels = IMAGE_CASES[request.param]
        return train_version(IMAGES, labels, spec=spec), IMAGES[:10]
    spec, labels = TABULAR_CASES[request.param]
    return train_version(X_TRAIN, labels, spec=spec), X_TEST


@pytest.mark.parametrize("run_model", [run_reference_evaluator, run_onnxruntime])
def test_exported_graph_matches_version_predictions(version_and_rows, run_model):
    version, rows = version_and_rows
    assert_outputs_match(run_model(export_onnx(version), {"input": rows}), version.predict(rows))


def build_mixed_type_table():
    return convert_to_columns(
        [{"size": index / 7, "ok": index % 2 == 0, "city": "ab"[index % 2], "y": index % 3} for index in range(9)]
    )


def test_export_stores_columns_and_classes_in_metadata():
    version = train_version(build_mixed_type_table(), target=["y"], ignore=["city"], spec=Perceptron())
    model = onnx.load_from_string(export_onnx(version))
    metadata = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
    assert metadata == {"columns": ["size", "ok"], "classes": [0, 1, 2]}
