"""The rule for the scale of pixel values, which applies to arrays and image files alike, and to each image alone.

A version has a pixel range: the values of black and white in its training images. An 8-bit image declares its own
range, so it is converted to the version's. Other types declare none, so their values must already be in that range.
"""

import math
from collections.abc import Sequence

import numpy as np

from neurond_models.data import Array
from neurond_models.errors import InvalidDataError

BYTE_RANGE = (0.0, 255.0)
# The white of unit floats, and of 8, 12 and 16 bits.
_STANDARD_WHITES = (1.0, 255.0, 4095.0, 65535.0)
# Training images have a standard range if their brightest pixel is above this fraction of its white.
_MIN_WHITE_FRACTION = 1 / 8
# A uint16 image with a brighter pixel than this uses all 16 bits.
_MAX_14_BIT_VALUE = 2**14 - 1
_MAX_BYTE_SCALE_VALUE = 2 * 255
_MAX_SMALL_WHITE = 32
_MAX_OVERSHOOT_FACTOR = 4
_MAX_UNIT_VALUE = 1.5  # resampling can exceed 1
_MAX_STANDARDIZED_VALUE = 4
_MIN_SIDE_LENGTH = 4
_MAX_CHANNEL_COUNT = 4
_MIN_FLATTENED_PIXEL_COUNT = 64
_SAMPLE_ROW_COUNT = 256


def infer_pixel_range(images: Array) -> tuple[float, float]:
    """Return the values of black and white: a standard range if the pixels fit one, and otherwise their extremes."""
    if images.dtype == np.uint8:
        return BYTE_RANGE
    minimum = float(np.fmin.reduce(images, axis=None))
    maximum = float(np.fmax.reduce(images, axis=None))
    for white in _STANDARD_WHITES:
        if minimum >= 0 and white * _MIN_WHITE_FRACTION < maximum <= white:
            return 0.0, white
    return (minimum, maximum) if math.isfinite(maximum - minimum) else (0.0, 1.0)


def is_pixel_data(array: Array, pixel_range: Sequence[float]) -> bool:
    """Return whether the training `array` consists of images, and the rule accepts each of them."""
    has_image_shape = array.ndim in (3, 4) and min(array.shape[1:3]) >= _MIN_SIDE_LENGTH
    if not has_image_shape and not _are_flattened_byte_images(array):
        return False
    if math.prod(array.shape[3:]) > _MAX_CHANNEL_COUNT or pixel_range[0] == pixel_range[1]:
        return False
    try:
        return convert_pixels(array, pixel_range) is array
    except InvalidDataError:
        return False


def _are_flattened_byte_images(array: Array) -> bool:
    """Return whether each row has the length of a square image, such as 784, and the values span 0 to 255."""
    if array.ndim != 2 or array.shape[1] < _MIN_FLATTENED_PIXEL_COUNT:
        return False
    is_square = any(count * math.isqrt(array.shape[1] // count) ** 2 == array.shape[1] for count in (1, 3))
    sample = array[:_SAMPLE_ROW_COUNT]
    return is_square and (sample.min(), sample.max()) == BYTE_RANGE


def convert_pixels(images: Array, pixel_range: Sequence[float]) -> Array:
    """Return `images`, of shape (image_count, ...), in `pixel_range`. They are not copied if they are in it already.

    Raises InvalidDataError for the first image whose values cannot be on the scale of `pixel_range`.
    """
    black, white = pixel_range
    is_byte_range = (black, white) == BYTE_RANGE
    if images.dtype.kind not in "iuf" or not images.size or (images.dtype == np.uint8 and is_byte_range):
        return images
    pixel_axes = tuple(range(1, images.ndim))
    maxima = images.max(pixel_axes)
    if images.dtype != np.uint8 and (images.dtype != np.uint16 or white > 255):
        _check_scale(images, maxima, black, white)
        return images

    byte_images = images
    if images.dtype == np.uint16:
        # uint16 is also the container of 8, 10, 12 and 14 bits, and nothing declares which.
        is_16_bit = maxima > _MAX_14_BIT_VALUE
        is_ambiguous = ~is_16_bit & (maxima > _MAX_BYTE_SCALE_VALUE)
        if is_ambiguous.any():
            raise _build_scale_error(images, int(is_ambiguous.argmax()), black, white)
        if is_16_bit.any():
            byte_images = np.where(np.expand_dims(is_16_bit, pixel_axes), images >> 8, images)
            byte_images = byte_images.astype(np.uint8) if is_16_bit.all() else byte_images
    # Integers such as masks of 0 and 1 would be almost black as bytes. If they fit a small range, they are in it.
    is_in_range = (maxima <= 2 * white) & (black >= 0 and white <= _MAX_SMALL_WHITE)
    if is_byte_range or is_in_range.all():
        return byte_images
    lookup_table = (black + np.arange(_MAX_BYTE_SCALE_VALUE + 1) / 255 * (white - black)).astype(np.float32)
    converted: Array = lookup_table[byte_images]
    converted[is_in_range] = byte_images[is_in_range]
    return converted


def _check_scale(images: Array, maxima: Array, black: float, white: float) -> None:
    """Raise InvalidDataError for an image that is far brighter than white, or has unit floats in a wide range."""
    max_value = black + _MAX_OVERSHOOT_FACTOR * (white - black)
    min_value = _MAX_STANDARDIZED_VALUE if black >= 0 and white >= 255 else -math.inf
    for index in np.flatnonzero((maxima > max_value) | (maxima <= min_value)).tolist():
        image = images[index]
        # A dark image is valid, but its values are integers.
        is_normalized = (maxima[index] <= _MAX_UNIT_VALUE or image.min() < 0) and (image != image.round()).any()
        if math.isfinite(maxima[index]) and (maxima[index] > max_value or is_normalized):
            raise _build_scale_error(images, index, black, white)


def _build_scale_error(images: Array, index: int, black: float, white: float) -> InvalidDataError:
    detail = (
        f"the pixel values are from {images[index].min():g} to {images[index].max():g}, but the model's scale is from "
        f"{black:g} for black to {white:g} for white. Rescale the image to that range, or to 8 bits"
    )
    return InvalidDataError.from_cell(index, None, "OUT_OF_RANGE", detail)
