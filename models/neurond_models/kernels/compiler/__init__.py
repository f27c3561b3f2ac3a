"""The only code that uses llvmlite and the internals of Numba.

    jit           compiler options and the disk cache
    intrinsics    `@intrinsic`, which defines a function as LLVM instructions, and the scalar intrinsics
    simd          the vector type and its operations
    matmul_tile   the inner loops of the matrix product, the convolution and the transpose
    binding       `@op` and `KernelCall`

tests/models/kernels/compiler/test_numba_internals.py checks each assumption about a private API.
"""
