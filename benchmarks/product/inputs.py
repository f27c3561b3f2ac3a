"""Deterministic synthetic data with a learnable pattern. The row count is also the random seed."""

from typing import Any, Literal

import numpy as np
import pyarrow as pa

# The labels are None if the kind is unsupervised or the rows contain the target column.
type RowsAndLabels = tuple[Any, np.ndarray | None]

TARGET_COLUMN = "y"
MAX_INFORMATIVE_COLUMNS = 20


def generate_array(
    row_count: int,
    column_count: int = 20,
    class_count: int = 3,
    dtype: type = np.float32,
    order: Literal["C", "F"] = "C",
) -> tuple[np.ndarray, np.ndarray]:
    """Return rows and labels of overlapping Gaussian classes, whose means differ only in the first 20 columns."""
    labels = np.random.default_rng(row_count).permutation(row_count) % class_count
    rows = np.random.default_rng(row_count).standard_normal((row_count, column_count), np.float32)
    informative_count = min(column_count, MAX_INFORMATIVE_COLUMNS)
    mean_scale = min(0.3 * np.log2(class_count), 1)
    class_means = np.random.default_rng(0).normal(0, mean_scale, (class_count, informative_count))
    rows[:, :informative_count] += class_means[labels]
    return np.asarray(rows, dtype, order=order), labels


def generate_unlabeled_array(row_count: int) -> RowsAndLabels:
    rows, _ = generate_array(row_count)
    return rows, None


def generate_table(
    row_count: int, column_count: int = 16, class_count: int = 2, level_counts: tuple[int, ...] = (3, 10, 30, 100)
) -> RowsAndLabels:
    """Return a table of `column_count` numeric columns, 1 categorical column per level count, and the target."""
    rows, labels = generate_array(row_count, column_count, class_count)
    columns = {f"n{index}": column.astype(np.float64).round(4) for index, column in enumerate(rows.T)}
    rng = np.random.default_rng(row_count + 1)
    for index, level_count in enumerate(level_counts):
        random_codes = rng.integers(level_count, size=row_count)
        # In 70% of the rows, the code modulo class_count is the label.
        informative_codes = random_codes - random_codes % class_count + labels
        codes = np.where(rng.random(row_count) < 0.7, informative_codes, random_codes) % level_count
        columns[f"c{index}"] = pa.array([f"level {code}" for code in range(level_count)]).take(codes)
    columns[TARGET_COLUMN] = pa.array([f"class {code}" for code in range(class_count)]).take(labels)
    return pa.table(columns), None


def generate_images(row_count: int) -> RowsAndLabels:
    """Return uint8 images, shape (row_count, 28, 28), each 1 of 10 class templates plus noise, and their labels."""
    labels = np.arange(row_count) % 10
    templates = np.random.default_rng(0).integers(0, 64, (10, 7, 7)).repeat(4, 1).repeat(4, 2)
    noise = np.random.default_rng(row_count).integers(0, 192, (row_count, 28, 28))
    return (templates[labels] + noise).astype(np.uint8), labels


def generate_patterns(row_count: int) -> RowsAndLabels:
    """Return random patterns of -1 and 1, shape (row_count, 2048)."""
    return np.random.default_rng(row_count).choice(np.array([-1, 1], np.int8), (row_count, 2048)), None


def generate_series(row_count: int) -> RowsAndLabels:
    """Return a noisy sine wave, shape (row_count, 1)."""
    series = np.sin(np.arange(row_count) / 4) + np.random.default_rng(row_count).normal(0, 0.1, row_count)
    return series.astype(np.float32)[:, None], None
