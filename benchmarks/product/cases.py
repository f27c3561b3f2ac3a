"""The cases of the product benchmark: a spec, its input data, and the library that a user would otherwise choose."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

import neurond
from benchmarks.product.inputs import (
    RowsAndLabels,
    generate_array,
    generate_images,
    generate_patterns,
    generate_series,
    generate_table,
    generate_unlabeled_array,
)
from neurond_models.specs import Spec

COMMON_OPERATIONS = ("train", "update", "predict", "evaluate", "weights", "export", "report")
HOPFIELD_OPERATIONS = ("train", "update", "predict", "weights", "export", "report")
SUPERVISED_OPERATIONS = (*COMMON_OPERATIONS, "importance")
EXPLAINABLE_OPERATIONS = (*SUPERVISED_OPERATIONS, "explain")
# Reading and uploading do not depend on the kind, so they are timed once for each input format.
ALL_OPERATIONS = ("read", "upload", *EXPLAINABLE_OPERATIONS)


@dataclass(frozen=True)
class Case:
    spec: Spec
    generate_data: Callable[[int], RowsAndLabels]
    peer: str  # a key of PEER_TYPES in product_peers.py
    operations: tuple[str, ...] = ALL_OPERATIONS
    # Row counts: a small input, a typical input and 10 times the typical input; or 1 input of an unusual shape.
    sizes: tuple[int, ...] = (100, 10_000, 100_000)


CASES = {
    "mlp": Case(neurond.MLP(), generate_table, "LightGBM"),
    "cnn": Case(neurond.CNN(epochs=5), generate_images, "TorchCNN", sizes=(20, 1000, 10_000)),
    "bp": Case(neurond.BP(), generate_array, "TorchBP"),
    "perceptron": Case(neurond.Perceptron(), generate_array, "Perceptron", EXPLAINABLE_OPERATIONS),
    "adaline": Case(neurond.Adaline(), generate_array, "SGDClassifier", EXPLAINABLE_OPERATIONS),
    "lvq": Case(neurond.LVQ(), generate_array, "TorchLVQ", SUPERVISED_OPERATIONS),
    "autoencoder": Case(neurond.Autoencoder(), generate_unlabeled_array, "TorchAutoencoder", COMMON_OPERATIONS),
    "competitive": Case(neurond.Competitive(), generate_unlabeled_array, "KMeans", COMMON_OPERATIONS),
    "som": Case(neurond.SOM(grid=(10, 10)), generate_unlabeled_array, "MiniSom", COMMON_OPERATIONS),
    "hopfield": Case(neurond.Hopfield(), generate_patterns, "NumpyHopfield", HOPFIELD_OPERATIONS, sizes=(5, 50, 500)),
    "elman": Case(neurond.Elman(), generate_series, "TorchRNN", COMMON_OPERATIONS),
    "columns": Case(
        neurond.MLP(), partial(generate_table, column_count=5000, level_counts=()), "MLPClassifier", sizes=(5000,)
    ),
    "classes": Case(
        neurond.MLP(),
        partial(generate_table, column_count=20, class_count=1000, level_counts=()),
        "MLPClassifier",
        sizes=(20_000,),
    ),
    "levels": Case(
        neurond.MLP(), partial(generate_table, column_count=2, level_counts=(100_000,)), "LightGBM", sizes=(500_000,)
    ),
    "rows": Case(
        neurond.MLP(), partial(generate_table, column_count=4, level_counts=(10,)), "LightGBM", sizes=(5_000_000,)
    ),
    "batch-1": Case(
        neurond.MLP(batch_size=1, epochs=1), generate_array, "TorchMLP", ("train", "update"), sizes=(10_000,)
    ),
    "float64": Case(
        neurond.MLP(), partial(generate_array, column_count=400, dtype=np.float64), "TorchMLP", sizes=(50_000,)
    ),
    "fortran": Case(neurond.MLP(), partial(generate_array, column_count=400, order="F"), "TorchMLP", sizes=(50_000,)),
    # In this case, each size is the number of models in the store.
    "models": Case(
        neurond.Perceptron(), lambda _: generate_array(100), "DirectoryScan", ("list",), sizes=(10, 1000, 10_000)
    ),
}
