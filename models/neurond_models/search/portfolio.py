"""The options of each trial. They are relative to the default options, so they adapt to the data as the defaults do."""

import math
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np

from neurond_models.specs import Elman, Perceptron, Spec

type Options = dict[str, Any]

DEFAULT_TRIAL = 0

# The range of the factor by which a random trial multiplies each default. For a tuple, it scales each width.
_FACTOR_RANGES = frozendict(
    learning_rate=(0.25, 3.0),
    embedding_rate=(0.1, 2.0),
    weight_decay=(0.1, 6.0),
    epochs=(0.5, 4.0),
    batch_size=(0.33, 2.0),
    hidden=(0.5, 3.0),
    channels=(0.5, 2.0),
    prototypes=(0.25, 4.0),
    shift=(0.5, 3.0),
)
# The values from which a random trial selects. "depth" is the number of hidden layers.
_CHOICES = frozendict(
    depth=(1, 2, 3), dropout=(0.0, 0.1, 0.25), activation=("relu", "silu"), schedule=("warmup", "cosine")
)
_WIDTH_MULTIPLE = 8
# Few options may be free to vary, so random trials end after this many consecutive duplicates.
_MAX_DUPLICATE_COUNT = 100

# Variations whose errors differ from each other, most useful first. The options in `_FACTOR_RANGES` are factors.
_PORTFOLIO: tuple[Mapping[str, Any], ...] = (
    {},
    # Longer, for data with little noise.
    {"hidden": 2.0, "depth": 2, "epochs": 1.7, "batch_size": 0.67, "weight_decay": 1.5, "schedule": "cosine"},
    # Regularized by dropout instead of weight decay.
    {"hidden": 1.5, "depth": 2, "learning_rate": 1.5, "weight_decay": 0.2, "dropout": 0.25, "shift": 2.0},
    # Nearly linear embeddings, for targets that are smooth in combinations of columns.
    {"hidden": 1.5, "depth": 2, "activation": "silu", "embedding_rate": 0.1, "prototypes": 2.0},
    # Smaller steps.
    {"hidden": 2.0, "depth": 2, "activation": "silu", "learning_rate": 0.5, "epochs": 1.3, "batch_size": 0.67},
    # Small and strongly regularized, for noisy data.
    {"depth": 2, "activation": "silu", "weight_decay": 4.0, "epochs": 1.5, "schedule": "cosine", "prototypes": 0.5},
    # Wider, and then also much longer.
    {"hidden": 1.5, "depth": 2, "activation": "silu", "channels": 1.5},
    {"hidden": 1.5, "epochs": 3.0, "schedule": "cosine", "embedding_rate": 0.4, "channels": 2.0},
)
DEFAULT_TRIAL_COUNT = len(_PORTFOLIO)


def generate_trial_options(default_spec: Spec, requested_spec: Spec | None) -> Iterator[Options]:
    """Yield, for each trial, the options that differ from `default_spec`. Those set in `requested_spec` never do.

    The portfolio comes first, and random variations follow. No 2 trials are equal.
    """
    all_options = default_spec.get_set_options()
    fixed_names = set(requested_spec.get_set_options() if requested_spec else ())
    if isinstance(default_spec, Perceptron):  # Its weights start at 0, so the learning rate only scales them.
        fixed_names.add("learning_rate")
    defaults = {name: value for name, value in all_options.items() if name not in fixed_names}
    previous_options: list[Options] = []
    duplicate_count = 0
    for variation in chain(_PORTFOLIO, _draw_variations(all_options["seed"])):
        if isinstance(default_spec, Elman):  # It has exactly 1 hidden layer.
            variation = {name: value for name, value in variation.items() if name != "depth"}
        options = _apply_variation(defaults, variation)
        if options not in previous_options:
            previous_options.append(options)
            duplicate_count = 0
            yield options
        elif (duplicate_count := duplicate_count + 1) == _MAX_DUPLICATE_COUNT:
            return


def _draw_variations(seed: int) -> Iterator[Options]:
    rng = np.random.default_rng(seed)
    while True:
        factors = {name: math.exp(rng.uniform(*np.log(bounds))) for name, bounds in _FACTOR_RANGES.items()}
        yield factors | {name: choices[rng.integers(len(choices))] for name, choices in _CHOICES.items()}


def _apply_variation(defaults: Options, variation: Mapping[str, Any]) -> Options:
    """Return the options that `variation` changes. It has no effect on an option that `defaults` lacks."""
    options = {
        name: _scale_option(defaults[name], value) if name in _FACTOR_RANGES else value
        for name, value in variation.items()
        if name in defaults
    }
    if "depth" in variation and "hidden" in defaults:
        widths = (defaults | options)["hidden"]
        options["hidden"] = (widths + widths[-1:] * variation["depth"])[: variation["depth"]]
    return {name: value for name, value in options.items() if value != defaults[name]}


def _scale_option(default: Any, factor: float) -> Any:
    """Return `default` times `factor`, rounded: widths to a multiple of 8, and floats to 2 significant digits."""
    if isinstance(default, tuple):
        return tuple(max(1, round(width * factor / _WIDTH_MULTIPLE)) * _WIDTH_MULTIPLE for width in default)
    if isinstance(default, int):
        return max(min(1, default), round(default * factor))
    return float(f"{default * factor:.2g}")
