"""Decodes raster images, from files or from bytes, into arrays of pixels."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
lazy from PIL import ExifTags, Image, ImageFile, ImageOps

from neurond_models.data import Array
from neurond_models.errors import InvalidDataError
from neurond_models.features.pixel_scale import convert_pixels
from neurond_models.results import ColumnInfo

# The formats are recognized by content. Pillow has others, some of which run external programs.
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000")
_MODE_BY_CHANNEL_COUNT = frozendict({1: "L", 2: "LA", 3: "RGB", 4: "RGBA"})
# The EXIF orientations that swap width and height.
_TRANSPOSED_ORIENTATIONS = range(5, 9)
_MAX_PIXEL_COUNT = 80_000_000
_MAX_16_BIT_VALUE = 2**16 - 1
_LUMA_WEIGHTS = (0.299, 0.587, 0.114)
# For each of Pillow's raw modes that keep the high byte of 16-bit color, the one that keeps the low byte.
_LOW_BYTE_RAW_MODES = frozendict(
    (f"{mode};16{order}", f"{mode};16{opposite_order}")
    for mode in ("RGB", "RGBA")
    for order, opposite_order in ("BL", "LB", "NB" if sys.byteorder == "little" else "NL")
)

type ImageSource = Path | IO[bytes]


def get_image_column(columns: Sequence[ColumnInfo]) -> ColumnInfo:
    """Return the column that describes the images that a version was trained on."""
    for column in columns:
        if len(column.shape) == 2 or (len(column.shape) == 3 and column.shape[2] in _MODE_BY_CHANNEL_COUNT):
            return column
    raise InvalidDataError("the model was not trained on grayscale or color images, so it does not accept image files")


def is_image(source: ImageSource) -> bool:
    """Return whether the content of `source` starts like an image in one of `FORMATS`."""
    try:
        with Image.open(source, formats=FORMATS):
            return True
    except Image.DecompressionBombError:
        return True
    except OSError, SyntaxError, ValueError:
        return False


def read_image_size(source: ImageSource) -> tuple[int, int]:
    """Return the (height, width) in the header. This rejects an oversized image before it is decoded."""
    with _open_image(source) as image:
        # `getexif` decodes an entire PNG if its header has no EXIF data.
        orientation = image.getexif().get(ExifTags.Base.Orientation) if "exif" in image.info else None
        width, height = image.size
        return (width, height) if orientation in _TRANSPOSED_ORIENTATIONS else (height, width)


def decode_for_version(source: ImageSource, column: ColumnInfo) -> Array:
    """Return the image in the shape and the pixel range of a version's image `column`."""
    height, width, channel_count = (*column.shape, 1)[:3]
    pixels = _rescale_image(decode_image(source, height, width, channel_count), column.shades)
    if pixels.shape[2] < channel_count:  # An image of more than 8 bits is opaque.
        pixels = np.dstack([pixels, np.full((height, width), column.shades[1], np.float32)])
    return pixels.reshape(column.shape)


def _rescale_image(pixels: Array, pixel_range: Sequence[float]) -> Array:
    """Return 1 image in `pixel_range`, as `convert_pixels` does. An error names no row."""
    try:
        converted: Array = convert_pixels(pixels[None], pixel_range)[0]
    except InvalidDataError as error:
        raise InvalidDataError(error.cell_issues.issues[0].detail if error.cell_issues else str(error)) from None
    return converted


def decode_image(source: ImageSource, height: int, width: int, channel_count: int) -> Array:
    """Return the pixels with the EXIF orientation applied, resized to the shape (height, width, channel_count).

    The values are as stored: uint8, uint16, int32 or float32. Only uint8 has an alpha channel. If `channel_count` has
    none, transparent pixels are composited onto white.
    """
    with _open_image(source) as image:
        is_deep_color = _get_raw_mode(image) in _LOW_BYTE_RAW_MODES and (image.mode, channel_count) != ("RGBA", 4)
        if not is_deep_color and not image.mode.startswith(("I", "F")):
            converted = _convert_8_bit_image(image, (width, height), _MODE_BY_CHANNEL_COUNT[channel_count])
            return np.asarray(converted).reshape(height, width, channel_count)
        is_widened = image.format == "PPM" and image.mode == "I"  # Pillow opens a 16-bit PGM as 32 bits.
        pixels = np.atleast_3d(np.asarray(ImageOps.exif_transpose(image)))
    if is_deep_color:
        pixels = pixels.astype(np.uint16) << 8 | _decode_low_bytes(source)
        if pixels.shape[2] == 4:
            opacity = pixels[..., 3:] / _MAX_16_BIT_VALUE
            pixels = (pixels[..., :3] * opacity + _MAX_16_BIT_VALUE * (1 - opacity)).round().astype(np.uint16)
    dtype = np.dtype(np.uint16) if is_widened else pixels.dtype.newbyteorder("=")

    channels = [Image.fromarray(channel.astype(np.float32)) for channel in np.moveaxis(pixels, 2, 0)]
    pixels = np.dstack([np.asarray(channel.resize((width, height), Image.Resampling.BILINEAR)) for channel in channels])
    color_count = 1 if channel_count < 3 else 3
    if pixels.shape[2] > color_count:
        pixels = np.atleast_3d(pixels @ _LUMA_WEIGHTS)
    pixels = np.broadcast_to(pixels, (height, width, color_count))
    return (pixels if dtype.kind == "f" else pixels.round()).astype(dtype)


def _convert_8_bit_image(image: Image.Image, size: tuple[int, int], mode: str) -> Image.Image:
    draft_side_length = 2 * max(size)
    image.draft(None, (draft_side_length, draft_side_length))  # A large JPEG decodes much faster at a reduced size.
    ImageOps.exif_transpose(image, in_place=True)
    if image.has_transparency_data and not mode.endswith("A"):
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode).resize(size, Image.Resampling.BILINEAR)


def _get_raw_mode(image: ImageFile.ImageFile) -> object:
    """Return how the file stores a pixel. It is the decoder's only or first argument."""
    arguments = image.tile[0].args if image.tile else None
    return arguments[0] if isinstance(arguments, tuple) and arguments else arguments


def _decode_low_bytes(source: ImageSource) -> Array:
    """Return the low bytes of a 16-bit color image. Pillow has no mode for it, and decodes only the high bytes."""
    with _open_image(source) as image:
        raw_mode = _LOW_BYTE_RAW_MODES[str(_get_raw_mode(image))]
        image.tile = [
            tile._replace(args=(raw_mode, *tile.args[1:]) if isinstance(tile.args, tuple) else raw_mode)
            for tile in image.tile
        ]
        return np.asarray(ImageOps.exif_transpose(image))


@contextmanager
def _open_image(source: ImageSource) -> Iterator[ImageFile.ImageFile]:
    try:
        with Image.open(source, formats=FORMATS) as image:
            if image.width * image.height > _MAX_PIXEL_COUNT:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise InvalidDataError(f"the image is too large; the limit is {_MAX_PIXEL_COUNT:,} pixels") from None
    except (OSError, SyntaxError, ValueError) as error:
        detail = getattr(error, "strerror", None) or f"the file is corrupt or is not an image ({', '.join(FORMATS)})"
        raise InvalidDataError(detail) from None
