import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image

from neurond.readers.loading import load_embedded_labels, load_source
from neurond.readers.options import ReadOptions
from neurond_models.errors import InvalidDataError
from neurond_models.results import ColumnInfo

GRAY_PIXELS = np.random.default_rng(0).integers(256, size=(6, 9), dtype=np.uint8)
COLOR_PIXELS = np.dstack([GRAY_PIXELS, 255 - GRAY_PIXELS, GRAY_PIXELS // 2])


@pytest.fixture
def save_image(tmp_path):
    def save_image(relative_path, image=GRAY_PIXELS, **options):
        path = tmp_path / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(image, np.ndarray):
            image = Image.fromarray(image)
        image.save(path, **options)
        return path

    return save_image


def load_for_version(path, shape, shades=(0, 255)):
    column = ColumnInfo("image", "number", "feature", "", shape, shades)
    return load_source(path, ReadOptions(purpose="prediction", columns=[column]))


def test_subdirectories_are_classes_and_other_files_are_skipped(save_image, load_data, tmp_path):
    for index, name in enumerate(["cat/a.png", "cat/more/b.PNG", "狗/a.png"]):
        save_image(name, GRAY_PIXELS // 2 + index)
    for name in (".thumbnails/a.png", "cat/._a.png", "__MACOSX/cat/._a.png", "cat/Thumbs.db", "README.md"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("not an image")
    np.testing.assert_array_equal(load_data(tmp_path), [GRAY_PIXELS // 2 + index for index in range(3)], strict=True)
    assert load_embedded_labels(tmp_path, "training").tolist() == ["cat", "cat", "狗"]


@pytest.mark.parametrize("expected", [[-1, 10, 2], ["007", "8"], ["1", "x"]])
def test_labels_are_integers_only_if_all_directory_names_are(save_image, tmp_path, expected):
    for label in expected:
        save_image(f"{label}/a.png")
    assert load_embedded_labels(tmp_path, "training").tolist() == expected


def test_directory_without_class_layout_raises(save_image, load_data, tmp_path):
    for name in ("split/train/cat/a.png", "split/test/cat/a.png", "mixed/cat/a.png", "mixed/b.png"):
        save_image(name)
    with pytest.raises(InvalidDataError, match=r"splits, not classes.*train"):
        load_embedded_labels(tmp_path / "split", "training")
    with pytest.raises(InvalidDataError, match=r"b\.png: the image is not in a class"):
        load_embedded_labels(tmp_path / "mixed", "training")
    (tmp_path / "empty").mkdir()
    with pytest.raises(InvalidDataError, match=r"empty: .*no images"):
        load_data(tmp_path / "empty")


def test_image_encodings_produce_equal_pixels(save_image, load_data):
    rotation_exif = Image.Exif()
    rotation_exif[ExifTags.Base.Orientation] = 6
    image = Image.fromarray(GRAY_PIXELS)
    black_with_alpha = np.dstack([np.zeros_like(COLOR_PIXELS), 255 - GRAY_PIXELS])
    paths = [
        *(save_image(f"{mode}.png", image.convert(mode)) for mode in ("L", "LA", "P", "RGB", "RGBA")),
        save_image("alpha.png", black_with_alpha),
        save_image("rotated.png", np.rot90(GRAY_PIXELS), exif=rotation_exif),
        save_image("rotated.webp", np.rot90(GRAY_PIXELS), exif=rotation_exif, lossless=True),
        save_image("wrong_suffix.jpg", format="PNG"),
    ]
    for path in paths:
        np.testing.assert_array_equal(load_for_version(path, (6, 9)), [GRAY_PIXELS], path.name, strict=True)
        np.testing.assert_array_equal(load_data(path), [GRAY_PIXELS], path.name, strict=True)
    path = save_image("16_bit.png", GRAY_PIXELS.astype(np.uint16) * 257)
    np.testing.assert_array_equal(load_for_version(path, (6, 9)), [GRAY_PIXELS], strict=True)


def test_training_uses_median_size_and_color_if_any_image_has_color(save_image, load_data, tmp_path):
    save_image("a/1.png")
    save_image("a/2.png", COLOR_PIXELS)
    save_image("a/3.jpg", np.zeros((50, 20), np.uint8))
    expected = [np.dstack([GRAY_PIXELS] * 3), COLOR_PIXELS, np.zeros_like(COLOR_PIXELS)]
    np.testing.assert_array_equal(load_data(tmp_path), expected)
    assert load_data(save_image("large.jpg", np.zeros((600, 800), np.uint8))).shape == (1, 72, 96)


def test_image_is_converted_to_shape_and_range_of_version(save_image, load_data):
    path = save_image("large.png", np.full((54, 45, 3), [255, 0, 51], np.uint8))
    assert load_for_version(path, (5, 7)).shape == (1, 5, 7)
    assert load_for_version(path, (5, 7, 1)).shape == (1, 5, 7, 1)
    np.testing.assert_allclose(load_for_version(path, (5, 7, 3), (-1, 1))[0, 2, 3], [1, -1, -0.6], atol=0.01)
    with pytest.raises(InvalidDataError, match="not trained on grayscale or color images"):
        load_data(path, columns=[ColumnInfo("age", "number", "feature")])


def test_corrupt_or_missing_image_raises_with_path(save_image, load_data, tmp_path):
    png = save_image("a/valid.png").read_bytes()
    for content in (b"", b"<html>", png[:70], png[:45] + bytes(20) + png[65:]):
        (tmp_path / "a/corrupt.png").write_bytes(content)
        with pytest.raises(InvalidDataError, match=r"a/corrupt\.png: the file is corrupt"):
            load_data(tmp_path)
    with pytest.raises(InvalidDataError, match=r"missing\.png: No such file"):
        load_data(tmp_path / "missing.png")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("side_length", [9000, 10_000, 2**31 - 1])
def test_oversized_image_is_rejected_by_its_header(save_image, load_data, side_length):
    path = save_image("huge.png")
    png = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side_length, side_length) + png[24:29]
    path.write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    with pytest.raises(InvalidDataError, match=r"huge\.png: the image is too large"):
        load_data(path)
