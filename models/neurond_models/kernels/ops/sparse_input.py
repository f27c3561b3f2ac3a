"""The product of a batch of sparse rows and a weight matrix.

`row_offsets` (int64), `column_indices` (int32) and `values` are the fields of a `SparseMatrix`. Column i of that matrix
multiplies row i of the weights, which are a sparse parameter as `sparse_rows` describes.
"""

from neurond_models.data import Array
from neurond_models.kernels.compiler.binding import Record, op
from neurond_models.kernels.compiler.simd import LANES, broadcast_scalar, fma, load, mask_first_lanes, store, where
from neurond_models.kernels.ops.random import compute_splitmix64, draw_integer_below
from neurond_models.kernels.ops.sparse_rows import assign_slot

_DROPOUT_RESOLUTION = 2**24
_DROPOUT_KEY_COUNTER = -2  # `begin_step` uses the counters from 0


@op
def gather_sparse_rows(
    start: int,
    stop: int,
    source_offsets: Array,
    source_indices: Array,
    source_values: Array,
    batch_indices: Array,
    dropout: float,
    step_state: Record,
    row_offsets: Array,
    column_indices: Array,
    values: Array,
) -> None:
    """Copy the rows `batch_indices` of the source, with inverted dropout of their entries. Padding rows get none.

    Range: unused.
    batch_indices: (row_count,)
    column_indices, values: at least as many items as the source rows have entries
    """
    key = compute_splitmix64(step_state.key, _DROPOUT_KEY_COUNTER)
    threshold = int(dropout * _DROPOUT_RESOLUTION)
    scale = _DROPOUT_RESOLUTION / max(_DROPOUT_RESOLUTION - threshold, 1)
    entry_count = 0
    for row in range(len(batch_indices)):
        source_row = batch_indices[row]
        if source_row >= 0:
            for entry in range(source_offsets[source_row], source_offsets[source_row + 1]):
                column_indices[entry_count] = source_indices[entry]
                values[entry_count] = source_values[entry] * scale
                # The next entry overwrites a dropped one. A branch would often be mispredicted.
                entry_count += draw_integer_below(_DROPOUT_RESOLUTION, key, entry) >= threshold
        row_offsets[row + 1] = entry_count


@op
def select_weight_rows(
    start: int,
    stop: int,
    row_offsets: Array,
    column_indices: Array,
    slots: Array,
    entry_slots: Array,
    row_indices: Array,
    slot_count: Array,
) -> None:
    """Assign a slot to each row of the weights that the batch uses.

    Range: unused.
    slots: (input_count,), int32
    entry_slots: int32, shaped as `column_indices`; receives the slot of each entry
    """
    count = 0
    for entry in range(row_offsets[len(row_offsets) - 1]):
        slot = assign_slot(column_indices[entry], slots, row_indices, count)
        entry_slots[entry] = slot
        count += slot == count
    slot_count[0] = count


@op
def multiply_sparse_rows(
    start: int,
    stop: int,
    row_offsets: Array,
    column_indices: Array,
    values: Array,
    weights: Array,
    bias: Array,
    outputs: Array,
) -> None:
    """Compute `outputs = bias + rows @ weights`, adding a row's entries in their order.

    Range: rows.
    weights: (input_count, output_count)
    bias: (output_count,)
    outputs: (row_count, output_count)
    """
    # The FMA latency limits a single sum, so 4 vectors are summed together.
    block_stop = weights.shape[1] // (4 * LANES) * (4 * LANES)
    for row in range(start, stop):
        entries = range(row_offsets[row], row_offsets[row + 1])
        for column in range(0, block_stop, 4 * LANES):
            sum0 = load(bias, column)
            sum1 = load(bias, column + LANES)
            sum2 = load(bias, column + 2 * LANES)
            sum3 = load(bias, column + 3 * LANES)
            for entry in entries:
                index = column_indices[entry]
                value = values[entry]
                sum0 = fma(load(weights, index, column), value, sum0)
                sum1 = fma(load(weights, index, column + LANES), value, sum1)
                sum2 = fma(load(weights, index, column + 2 * LANES), value, sum2)
                sum3 = fma(load(weights, index, column + 3 * LANES), value, sum3)
            store(sum0, outputs, row, column)
            store(sum1, outputs, row, column + LANES)
            store(sum2, outputs, row, column + 2 * LANES)
            store(sum3, outputs, row, column + 3 * LANES)
        for column in range(block_stop, weights.shape[1], LANES):
            total = load(bias, column)
            for entry in entries:
                total = fma(load(weights, column_indices[entry], column), values[entry], total)
            store(total, outputs, row, column)


@op
def compute_sparse_gradient(
    start: int,
    stop: int,
    row_offsets: Array,
    entry_slots: Array,
    values: Array,
    slot_count: Array,
    output_gradients: Array,
    weight_gradient: Array,
    bias_gradient: Array,
) -> None:
    """Backpropagate through `multiply_sparse_rows`.

    Range: unused.
    output_gradients: (row_count, output_count); its padding may hold any values
    weight_gradient: (slot_capacity, output_count)
    bias_gradient: (output_count,)
    """
    output_count = output_gradients.shape[1]
    for column in range(0, output_count, LANES):
        store(broadcast_scalar(0.0), bias_gradient, column)
    for slot in range(slot_count[0]):
        for column in range(0, output_count, LANES):
            store(broadcast_scalar(0.0), weight_gradient, slot, column)
    for row in range(len(output_gradients)):
        for column in range(0, output_count, LANES):
            gradient = where(mask_first_lanes(output_count - column), load(output_gradients, row, column), 0.0)
            store(load(bias_gradient, column) + gradient, bias_gradient, column)
            for entry in range(row_offsets[row], row_offsets[row + 1]):
                slot = entry_slots[entry]
                store(fma(gradient, values[entry], load(weight_gradient, slot, column)), weight_gradient, slot, column)
