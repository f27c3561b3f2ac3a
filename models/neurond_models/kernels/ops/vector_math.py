"""Elementary functions of vectors, accurate to about 2e-7."""

import math

from neurond_models.kernels.compiler.jit import jit
from neurond_models.kernels.compiler.simd import Vector, extract_exponent, fabs, fma, shift_into_exponent, where

_LN2 = math.log(2)
_MIN_EXP_ARGUMENT = -87.0  # exp of a lower value is near or below the smallest normal float32
# Adding this to a small float32 rounds it to an integer n, and leaves n + 127 in the lowest bits of the sum.
_ROUNDING_BIAS = 1.5 * 2**23 + 127


@jit
def exp(x: Vector) -> Vector:
    """Return e ** x for x <= 0, as 2 ** n times a Taylor polynomial of x - n ln 2. NaN propagates."""
    x = where(x < _MIN_EXP_ARGUMENT, _MIN_EXP_ARGUMENT, x)
    biased_exponent = fma(x, 1 / _LN2, _ROUNDING_BIAS)
    remainder = fma(biased_exponent - _ROUNDING_BIAS, -_LN2, x)
    polynomial = fma(remainder, 1 / 720, 1 / 120)
    polynomial = fma(polynomial, remainder, 1 / 24)
    polynomial = fma(polynomial, remainder, 1 / 6)
    polynomial = fma(polynomial, remainder, 0.5)
    polynomial = fma(polynomial, remainder, 1.0)
    polynomial = fma(polynomial, remainder, 1.0)
    return polynomial * shift_into_exponent(biased_exponent)


@jit
def log(x: Vector) -> Vector:
    """Return ln x for x >= 1, from the series of 2 atanh((m - 1) / (m + 1)) for the mantissa m."""
    exponent = extract_exponent(x * 2**0.5)
    mantissa = x * shift_into_exponent(_ROUNDING_BIAS - exponent)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    square = ratio * ratio
    polynomial = fma(square, 2 / 7, 2 / 5)
    polynomial = fma(polynomial, square, 2 / 3)
    polynomial = fma(polynomial, square, 2.0)
    return fma(exponent, _LN2, ratio * polynomial)


@jit
def sigmoid(x: Vector) -> Vector:
    """Return 1 / (1 + e ** -x), without overflow for any x."""
    exponential = exp(0.0 - fabs(x))
    return where(x > 0.0, 1.0, exponential) / (1.0 + exponential)
