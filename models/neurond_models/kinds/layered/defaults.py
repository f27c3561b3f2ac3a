"""Functions that several kinds use to resolve defaults and to build layers."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

import numpy as np

from neurond_models.data import Array
from neurond_models.encoding.dataset import DatasetOptions
from neurond_models.engine.graph import AnyLayer
from neurond_models.engine.layers.activations import Activation
from neurond_models.engine.layers.dense import Dense, compute_glorot_bound
from neurond_models.kinds.config import DEFAULT_VALIDATION_FRACTION
from neurond_models.specs import GradientSpec


def compute_epoch_count(step_count: float, row_count: int, batch_size: int) -> int:
    """Return the smallest number of epochs that has at least `step_count` steps."""
    return math.ceil(step_count / math.ceil(row_count / batch_size))


def resolve_dataset_options(spec: GradientSpec) -> DatasetOptions:
    """Return the `dataset_options` that a single network's config will have, for defaults that need encoded rows."""
    return DatasetOptions(
        encoding=spec.encoding or "standard",
        validation_fraction=DEFAULT_VALIDATION_FRACTION if spec.validation is None else spec.validation,
        seed=spec.seed or 0,
    )


def infer_hidden_sizes(initial_weights: Mapping[str, Array]) -> tuple[int, ...] | None:
    """Return the sizes of the hidden layers in `initial_weights`, or None if it has no dense layers."""
    layer_sizes: list[int] = []
    while (bias := initial_weights.get(f"layer{len(layer_sizes)}.bias")) is not None:
        layer_sizes.append(np.size(bias))
    return tuple(layer_sizes[:-1]) if layer_sizes else None


def build_glorot_dense(index: int, input_count: int, output_count: int) -> Dense:
    return Dense(f"layer{index}", input_count, output_count, compute_glorot_bound(input_count, output_count))


def build_dense_stack(
    sizes: Sequence[int],
    activation: Activation,
    build_dense: Callable[[int, int, int], Dense] = build_glorot_dense,
    first_index: int = 0,
) -> list[AnyLayer]:
    """Return dense layers that map sizes[0] to sizes[1] and so on, with `activation` between them.

    `build_dense` takes the layer's index, its input count and its output count.
    """
    layers: list[AnyLayer] = []
    for index, (input_count, output_count) in enumerate(pairwise(sizes), first_index):
        if layers:
            layers.append(activation)
        layers.append(build_dense(index, input_count, output_count))
    return layers
