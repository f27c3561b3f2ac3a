"""All Numba code. Kernels check no bounds and allocate no memory: the caller passes buffers of the right size.

From a Python function to running machine code:

    @op                                         # 1. define (`ops`)
    def double(start, stop, values):
        for row in range(start, stop):
            for column in range(0, values.shape[1], LANES):
                store(load(values, row, column) * 2.0, values, row, column)

    values = allocate_zeros(100, 30)            # 2. allocate (`runtime.buffers`)
    call = double(values)                       # 3. bind (`compiler.binding`); runs nothing
    stage = [[call.for_rows(0, 50)], [call.for_rows(50, 100)]]
    tape = Tape(stage)                          # 4. schedule (`runtime.tape`)
    tape.execute_stages(1000)                   # 5. execute

1. An *op* is a function of a range, `start` to `stop`, and of its buffers. `compiler.simd` has its vector operations.
2. Each row of a buffer is padded to a multiple of `LANES` floats, so the loop over columns has no remainder.
3. Calling an op compiles it for the argument types, or loads it from the disk cache (`compiler.jit`). The result is a
   `KernelCall`: the address of a C function, the arguments packed as int64 values, and a range.
4. A `Tape` stores its calls as a table of those integers, grouped into tasks that threads can run in parallel.
5. One compiled loop calls each address in the table, with no Python between the calls and without the GIL.

Imports run from `runtime` to `ops` to `compiler`. Only `compiler` uses llvmlite and the internals of Numba.
"""
