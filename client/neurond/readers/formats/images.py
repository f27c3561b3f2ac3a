"""Image files and directories, read into 1 array of images."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import batched, chain
from pathlib import Path

import numpy as np
lazy from PIL import Image

from neurond.readers.options import ReadOptions
from neurond_models.data import Array
from neurond_models.errors import InvalidDataError, format_list
from neurond_models.features import image_decoding
from neurond_models.features.pixel_scale import BYTE_RANGE
from neurond_models.results import ColumnInfo

# A file with one of these suffixes must be an image. Any other file is an image if its content is.
_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp")
_SPLIT_NAMES = frozenset({"train", "training", "test", "testing", "val", "valid", "validation"})
# The images for a new model are scaled down to at most this many pixels per side.
_MAX_SIDE_LENGTH = 96
_FILES_PER_TASK = 64


def is_image_file(path: Path) -> bool:
    if path.suffix.lower() in _SUFFIXES:
        return not path.is_dir()
    return path.is_file() and image_decoding.is_image(path)


def find_image_files(path: Path, report_note: Callable[[str], object] = lambda note: None) -> list[Path]:
    """Return the sorted image files under a directory, except hidden ones, or `[path]` for a file."""
    if not path.is_dir():
        return [path]
    files = []
    skipped_counts = Counter[str]()
    for file in sorted(path.rglob("*", recurse_symlinks=True)):
        if any(part.startswith(".") for part in file.parts[len(path.parts) :]):
            continue
        if is_image_file(file):
            files.append(file)
        elif not file.is_dir():
            skipped_counts[file.suffix.lower()] += 1
    formats = ", ".join(image_decoding.FORMATS)
    suffixes = format_list([suffix for suffix, _ in skipped_counts.most_common()], 5)
    if not files:
        advice = f", only files with the suffixes {suffixes}. For a table, pass 1 file" if skipped_counts else ""
        raise InvalidDataError(f"{path}: the directory contains no images ({formats}){advice}")
    if skipped_count := skipped_counts.total():
        noun = "file" if skipped_count == 1 else "files"
        report_note(f"skipped {skipped_count} {noun} in no supported image format, with the suffixes {suffixes}")
    return files


def load_labels(directory: Path) -> Array | None:
    """Return the name of the subdirectory that contains each image, or None if no image is in a subdirectory.

    The labels are integers if all names are integers.
    """
    relative_paths = [file.relative_to(directory).parts for file in find_image_files(directory)]
    unlabeled_files = [parts[0] for parts in relative_paths if len(parts) == 1]
    if len(unlabeled_files) == len(relative_paths):
        return None
    if unlabeled_files:
        raise InvalidDataError(f"{directory / unlabeled_files[0]}: the image is not in a class subdirectory")
    names = [parts[0] for parts in relative_paths]
    if _SPLIT_NAMES.issuperset(map(str.lower, names)) and all(len(parts) > 2 for parts in relative_paths):
        raise InvalidDataError(
            f"{directory}: the subdirectories are splits, not classes. Pass 1 split, such as {directory / names[-1]}"
        )
    return np.array(names).astype(np.int64 if all(map(_is_canonical_integer, names)) else str)


def load_images(path: Path, options: ReadOptions) -> Array:
    """Return the images under `path` in the shape and the pixel range of the version that `options` describes.

    For a new model, return them at their median size, with their stored values. The shape is then
    (image_count, height, width, 3), or (image_count, height, width) if all images are grayscale.
    """
    files = find_image_files(path, options.report_note)
    sizes = read_image_sizes(files)
    if options.columns is not None:
        return read_images(files, image_decoding.get_image_column(options.columns))
    median_size = np.quantile(sizes, 0.5, axis=0, method="lower")
    scale = min(1, _MAX_SIDE_LENGTH / median_size.max())
    height, width = np.maximum(1, (median_size * scale).round()).astype(int).tolist()

    decoded_images = _decode_files(files, lambda file: image_decoding.decode_image(file, height, width, 3))
    images, has_single_type = _stack_images(decoded_images, len(files))
    if not has_single_type:  # The files have no common scale, so each must convert to that of 8 bits.
        images = read_images(files, ColumnInfo("image", "number", "feature", "", (height, width, 3), BYTE_RANGE))
    is_grayscale = not any(((image < image[..., :1]) | (image > image[..., :1])).any() for image in images)
    return np.ascontiguousarray(images[..., 0]) if is_grayscale else images


def read_image_sizes(files: Sequence[Path]) -> list[tuple[int, int]]:
    """Return the (height, width) in the header of each file."""
    sizes = []
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        for file in files:
            with _prefix_errors(file):
                sizes.append(image_decoding.read_image_size(file))
    return sizes


def read_images(files: Sequence[Path], column: ColumnInfo) -> Array:
    """Return an array of shape (len(files), *column.shape), in the pixel range `column.shades`."""
    decoded_images = _decode_files(files, lambda file: image_decoding.decode_for_version(file, column))
    images, _ = _stack_images(decoded_images, len(files))
    return images


def _is_canonical_integer(name: str) -> bool:
    """Return whether `name` converts to int64 and back unchanged."""
    return name.isascii() and name.removeprefix("-").isdecimal() and len(name) < 19 and str(int(name)) == name


def _decode_files(files: Sequence[Path], decode_file: Callable[[Path], Array]) -> Iterator[Array]:
    """Yield the result of `decode_file` for each file, in order, from a pool of threads."""

    def decode_chunk(chunk: Sequence[Path]) -> list[Array]:
        images = []
        for file in chunk:
            with _prefix_errors(file):
                images.append(decode_file(file))
        return images

    with ThreadPoolExecutor() as executor:
        chunks = batched(files, _FILES_PER_TASK, strict=False)
        yield from chain.from_iterable(executor.map(decode_chunk, chunks, buffersize=32))


def _stack_images(images: Iterable[Array], image_count: int) -> tuple[Array, bool]:
    """Return the images as 1 array without holding a second copy, and whether they had the same type."""
    stack = None
    dtypes = set()
    for index, image in enumerate(images):
        dtypes.add(image.dtype)
        if stack is None:
            stack = np.empty((image_count, *image.shape), image.dtype)
        elif stack.dtype != image.dtype:
            stack = stack.astype(np.float32, copy=False)
        stack[index] = image
    assert stack is not None
    return stack, len(dtypes) == 1


@contextmanager
def _prefix_errors(file: Path) -> Iterator[None]:
    try:
        yield
    except InvalidDataError as error:
        raise error.add_prefix(f"{file}: ") from None
