"""Range checks on numeric values."""

from collections.abc import Sequence

import numpy as np

from neurond_models import limits
from neurond_models.data import Array
from neurond_models.errors import InvalidDataError

MIN_SCALE = 1 / limits.MAX_MAGNITUDE


def check_scale(values: Array, name: str) -> None:
    """Raise InvalidDataError if `values`, shape (row_count,), differ by so little that float32 would lose them."""
    present_values = values[~np.isnan(values)].astype(np.float64)
    if len(present_values) and np.ptp(present_values) > 0 and present_values.std() <= MIN_SCALE:
        row_index = int(np.nanargmax(np.abs(values)))
        detail = (
            f"{values[row_index]} is the column's largest magnitude, and its standard deviation must be more than "
            f"{MIN_SCALE:g}; multiply the column by a constant"
        )
        raise InvalidDataError.from_cell(row_index, name, "OUT_OF_RANGE", detail)


def check_magnitude(matrix: Array, names: Sequence[str], row_offset: int = 0) -> None:
    """Raise InvalidDataError for the first value of `matrix` whose magnitude exceeds `limits.MAX_MAGNITUDE`.

    `matrix` has shape (row_count, len(names)). `row_offset` is added to the row index in the error.
    """
    if matrix.dtype.kind != "f":
        return
    is_too_large = np.abs(matrix) > limits.MAX_MAGNITUDE
    if not is_too_large.any():
        return
    row_index, column_index = divmod(int(is_too_large.argmax()), matrix.shape[1])
    value = matrix[row_index, column_index]
    detail = f"{value} is infinite" if np.isinf(value) else f"{value} is outside the range ±{limits.MAX_MAGNITUDE:g}"
    raise InvalidDataError.from_cell(row_offset + row_index, names[column_index], "OUT_OF_RANGE", detail)
