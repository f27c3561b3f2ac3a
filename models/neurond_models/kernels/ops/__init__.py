"""The kernels, grouped by the layer or solver that uses them.

In an op's docstring, "Range" says what `start` and `stop` index. Calls with disjoint ranges can run in parallel,
unless the docstring says otherwise. The shapes of the buffers follow. A buffer is float32 unless another dtype is
given, and one that is accessed with `load` or `store` needs the row padding of `runtime.buffers.allocate_zeros`.
`step_state` is a record of `step_state.STEP_STATE_DTYPE`.
"""
