"""The input layout of a recurrent layer."""

from neurond_models.data import Array
from neurond_models.kernels.compiler.binding import op


@op
def unroll_windows(start: int, stop: int, windows: Array, step_inputs: Array) -> None:
    """Split each row's window into one input per time step.

    Range: rows.
    windows: (row_count, step_count * series_count)
    step_inputs: (step_count, row_count, series_count), with any strides
    """
    series_count = step_inputs.shape[2]
    for step in range(len(step_inputs)):
        for series in range(series_count):
            for row in range(start, stop):
                step_inputs[step, row, series] = windows[row, step * series_count + series]
