"""Runs trained layers on rows.

`_build_workspace` calls each layer's `build_forward` once, which binds its kernels (`matmul` for `Dense`) to buffers.
After that, `predict` makes a single call into compiled code, `run_inference`, which runs those kernels by address.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from neurond_models.cancellation import check_cancelled
from neurond_models.data import Array
from neurond_models.engine.graph import AnyLayer, GraphBuilder, count_buffer_floats, count_multiply_adds
from neurond_models.engine.partition import Partition, create_partitions
from neurond_models.engine.transforms import InputScaling, OutputTransform
from neurond_models.kernels.ops.activations import add_in_place
from neurond_models.kernels.runtime.buffers import copy_to_buffer
from neurond_models.kernels.runtime.inference_loop import compile_inference_loop
from neurond_models.kernels.runtime.tape import build_call_table, execute_calls
from neurond_models.kernels.runtime.thread_pool import AffinityThreadPool
from neurond_models.sparse_matrix import (
    Features,
    SparseFeatures,
    TextFeatures,
    count_values_per_row,
    get_dense_features,
)

_MIN_BATCH_SIZE = 6
_MAX_BATCH_SIZE = 96
_MAX_BUFFER_FLOATS = 2**20
# Less work than this does not make up for starting a thread and building its workspace.
_MIN_MULTIPLY_ADDS_PER_THREAD = 2**28
# About 0.1 s of work, after which a prediction checks for cancellation.
_MULTIPLY_ADDS_PER_SLICE = 2**31


@dataclass(frozen=True)
class _Workspace:
    """The buffers and calls that one thread uses during a prediction."""

    graph: GraphBuilder
    loop_arguments: tuple[Array, ...]


class Predictor:
    """Scales rows, applies `input_layers`, and transforms the mean of the members' outputs. It is thread-safe."""

    def __init__(
        self,
        scaling: InputScaling,
        members: Sequence[Sequence[AnyLayer]],
        output_transform: OutputTransform,
        *,
        input_layers: Sequence[AnyLayer] = (),
        dtype: DTypeLike = np.float32,
        use_averaged_parameters: bool = False,
    ) -> None:
        self._scaling_matrix = copy_to_buffer(scaling.matrix)
        self._input_layers = input_layers
        self._members = members
        self._output_matrix = output_transform.to_matrix(len(members))
        self.output_count = output_transform.output_count
        self._dtype = np.dtype(dtype)
        self.output_bytes_per_row = self.output_count * self._dtype.itemsize
        batch_cost = _MAX_BATCH_SIZE * max(1, sum(map(count_multiply_adds, members)))
        self._slice_row_count = _MAX_BATCH_SIZE * max(1, _MULTIPLY_ADDS_PER_SLICE // batch_cost)
        self._use_averaged_parameters = use_averaged_parameters
        # Each call takes a workspace and then returns it, so their number is the peak number of concurrent calls.
        self._workspaces: list[_Workspace] = []
        self._idle_workspaces: list[_Workspace] = []

    @property
    def workspace_bytes(self) -> int:
        """The memory of all workspaces that have been built so far."""
        return sum(workspace.graph.allocated_bytes for workspace in self._workspaces)

    def preallocate_workspace(self) -> None:
        """Build the first workspace now instead of during the first prediction."""
        if not self._workspaces:
            self._idle_workspaces.append(self._build_workspace())

    def predict(self, rows: Features, outputs: Array | None = None) -> tuple[Array, bool]:
        """Return the outputs, shape (row_count, output_count), and whether any input was out of distribution.

        The dense rows are C-contiguous uint8, float32 or float64. The result is written to `outputs` if that is passed.
        """
        if outputs is None:
            outputs = np.empty((len(rows), self.output_count), self._dtype)
        if len(rows) > self._slice_row_count:
            return outputs, self._predict_slices(rows, outputs)
        check_cancelled()
        try:
            workspace = self._idle_workspaces.pop()
        except IndexError:
            workspace = self._build_workspace()
        if workspace.graph.sparse_inputs is None:
            dense_rows = get_dense_features(rows)
            run_inference = compile_inference_loop(dense_rows.dtype, self._dtype)
            has_out_of_distribution = run_inference(dense_rows, outputs, *workspace.loop_arguments)
        else:
            has_out_of_distribution = self._predict_sparse(workspace, rows, outputs)
        self._idle_workspaces.append(workspace)
        return outputs, has_out_of_distribution

    def predict_subset(self, rows: Features, row_indices: Array, thread_count: int = 1) -> Array:
        """Return the outputs for `rows[row_indices]`, copying one chunk of rows at a time."""
        outputs = np.empty((len(row_indices), self.output_count), self._dtype)
        chunk_size = max(1, _MAX_BUFFER_FLOATS // count_values_per_row(rows))

        def predict_partition(partition: Partition) -> None:
            start, stop = partition.get_range(len(row_indices))
            for chunk_start in range(start, stop, chunk_size):
                chunk = slice(chunk_start, min(chunk_start + chunk_size, stop))
                chunk_rows = rows[row_indices[chunk]]
                if isinstance(chunk_rows, np.ndarray):
                    chunk_rows = np.ascontiguousarray(chunk_rows)
                self.predict(chunk_rows, outputs[chunk])

        multiply_add_count = len(row_indices) * sum(map(count_multiply_adds, self._members))
        thread_count = min(thread_count, multiply_add_count // _MIN_MULTIPLY_ADDS_PER_THREAD)
        if thread_count < 2:
            predict_partition(Partition(0, 1))
        else:
            with AffinityThreadPool(thread_count) as thread_pool:
                thread_pool.map_with_caller(predict_partition, create_partitions(thread_count))
        return outputs

    def refresh_buffers(self) -> None:
        """Recompute the buffers that are derived from the parameters, after training has changed those."""
        for workspace in self._workspaces:
            execute_calls(*workspace.graph.refresh_calls)

    def _predict_sparse(self, workspace: _Workspace, rows: Features, outputs: Array) -> bool:
        """Predict 1 batch at a time, because its sparse entries must first be copied to the workspace."""
        batch = workspace.graph.sparse_inputs
        assert batch is not None
        if isinstance(rows, TextFeatures):
            # A list, because `any` would not predict the remaining chunks.
            flags = [
                self._predict_sparse(workspace, chunk, outputs[indices]) for indices, chunk in rows.iterate_chunks()
            ]
            return any(flags)
        if not isinstance(rows, SparseFeatures) or rows.sparse.column_count != batch.column_count:
            raise ValueError(f"the layers require sparse inputs with {batch.column_count} columns")
        dense_rows = np.ascontiguousarray(rows.dense)
        run_inference = compile_inference_loop(dense_rows.dtype, self._dtype)
        has_out_of_distribution = False
        start = 0
        while start < len(rows):
            stop = start + rows.sparse.copy_rows(start, batch)
            has_out_of_distribution |= run_inference(
                dense_rows[start:stop], outputs[start:stop], *workspace.loop_arguments
            )
            start = stop
        return has_out_of_distribution

    def _predict_slices(self, rows: Features, outputs: Array) -> bool:
        has_out_of_distribution = False
        for start in range(0, len(rows), self._slice_row_count):
            row_slice = slice(start, start + self._slice_row_count)
            has_out_of_distribution |= self.predict(rows[row_slice], outputs[row_slice])[1]
        return has_out_of_distribution

    def _build_workspace(self) -> _Workspace:
        feature_count = self._scaling_matrix.shape[1]
        floats_per_row = feature_count + sum(map(count_buffer_floats, self._members))
        batch_size = min(_MAX_BATCH_SIZE, max(_MIN_BATCH_SIZE, _MAX_BUFFER_FLOATS // floats_per_row))
        graph = GraphBuilder(batch_size, use_averaged_parameters=self._use_averaged_parameters)
        inputs = graph.allocate_tensor(feature_count)
        features = graph.build_forward(self._input_layers, inputs)

        output_sum = graph.build_forward(self._members[0], features).values
        if output_sum.shape[1] != self.output_count:
            raise ValueError(f"the layers have {output_sum.shape[1]} outputs, expected {self.output_count}")
        for layers in self._members[1:]:
            member_outputs = graph.build_forward(layers, features).values
            graph.forward_calls.append(add_in_place(member_outputs, output_sum))
        execute_calls(*graph.refresh_calls)

        call_table = build_call_table(graph.forward_calls)
        workspace = _Workspace(
            graph, (self._scaling_matrix, inputs.values, call_table, output_sum, self._output_matrix)
        )
        self._workspaces.append(workspace)
        return workspace
