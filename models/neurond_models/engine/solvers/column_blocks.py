"""An optimization for a wide first dense layer: threads divide its inputs by column instead of by row.

A thread then reads the same inputs and weights in the forward pass as in the weight update, so that neither moves
between the caches of two cores. There are always 2 column blocks, so the result does not depend on the thread count.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeGuard

from neurond_models.data import Array
from neurond_models.engine.graph import AnyLayer, GraphBuilder, Layer, Tensor
from neurond_models.engine.layers.dense import Dense
from neurond_models.engine.objective import ScaledMatrix
from neurond_models.engine.parameters import ParameterGradient
from neurond_models.engine.partition import Partition, create_partitions
from neurond_models.kernels.compiler.binding import KernelCall
from neurond_models.kernels.compiler.simd import LANES
from neurond_models.kernels.ops.activations import add_in_place
from neurond_models.kernels.ops.matmul import matmul
from neurond_models.kernels.runtime.tape import Stage

_MIN_INPUT_COUNT = 256

# For each column block, the calls that read it and multiply it by its rows of the weights.
type _BlockCalls = list[list[KernelCall]]


def should_split_columns(first_layer: AnyLayer) -> TypeGuard[Dense]:
    return isinstance(first_layer, Dense) and first_layer.input_count >= max(_MIN_INPUT_COUNT, first_layer.output_count)


@dataclass(frozen=True, eq=False)
class ColumnBlockedDense(Layer[_BlockCalls]):
    """Reads the batch from `inputs` and applies `dense` to it, one column block at a time."""

    dense: Dense
    inputs: ScaledMatrix
    batch_indices: Array

    def build_forward(self, graph: GraphBuilder, x: Tensor) -> tuple[Tensor, _BlockCalls]:
        y = graph.allocate_trainable_output(self.dense.output_count, x)
        block_calls = []
        for partition in create_partitions(2):
            start, stop = partition.get_range(self.dense.input_count, LANES)
            if start == 0:
                weight_rows = slice(0, stop + 1)  # includes the bias
                product = y.values
            else:
                weight_rows = slice(start + 1, stop + 1)
                product = graph.allocate_buffer(*y.values.shape)
                graph.forward_calls.append(add_in_place(product, y.values))
            read_call = self.inputs.bind_gather(self.batch_indices, x.values, slice(start, stop))
            product_call = matmul(x.values_with_bias[:, weight_rows], self.dense.weights.value[weight_rows], product)
            block_calls.append([read_call, product_call])
        return y, block_calls

    def build_backward(
        self, graph: GraphBuilder, x: Tensor, y: Tensor, saved: _BlockCalls
    ) -> Sequence[ParameterGradient]:
        return self.dense.build_backward(graph, x, y, None)

    @staticmethod
    def build_stage(graph: GraphBuilder, partitions: list[Partition]) -> Stage:
        """Return the stage that must run before `graph.forward_calls`. The graph's first layer is of this class."""
        block_calls: _BlockCalls = graph.nodes[0].saved
        stage = []
        for partition in partitions:
            # The rows of all blocks are numbered consecutively, and that range is partitioned.
            start, stop = partition.get_range(len(block_calls) * graph.batch_size)
            task = []
            for block_index, calls in enumerate(block_calls):
                row_start = max(start - block_index * graph.batch_size, 0)
                row_stop = min(stop - block_index * graph.batch_size, graph.batch_size)
                if row_start < row_stop:
                    task += [call.for_rows(row_start, row_stop) for call in calls]
            stage.append(task)
        return stage
