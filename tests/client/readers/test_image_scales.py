import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from neurond.readers.loading import load_embedded_labels
from neurond_models.errors import InvalidDataError
from neurond_models.results import ColumnInfo

UNIT_PIXELS = np.random.default_rng(0).uniform(size=(6, 9)).astype(np.float32)
BYTE_PIXELS = (UNIT_PIXELS * 255).astype(np.uint8)
TWELVE_BIT_PIXELS = (UNIT_PIXELS * 4095).astype(np.uint16)


def build_image_columns(white, shape=(6, 9)):
    return [ColumnInfo("image", "number", "feature", "", shape, (0, white))]


@pytest.mark.parametrize(
    ("name", "expected", "white"),
    [
        ("a.tif", UNIT_PIXELS, 1),
        ("a.tif", (UNIT_PIXELS * 60_000).astype(np.int32), 65535),
        ("a.tif", BYTE_PIXELS.astype(np.uint16), 255),
        ("a.png", TWELVE_BIT_PIXELS, 4095),
        ("a.pgm", TWELVE_BIT_PIXELS, 4095),
    ],
)
def test_deep_image_keeps_its_values(tmp_path, load_data, name, expected, white):
    Image.fromarray(expected).save(tmp_path / name)
    np.testing.assert_array_equal(load_data(tmp_path), [expected], strict=True)
    np.testing.assert_array_equal(load_data(tmp_path / name, columns=build_image_columns(white)), [expected])


@pytest.mark.parametrize("has_alpha", [False, True])
def test_16_bit_color_png_keeps_its_low_bytes(tmp_path, load_data, has_alpha):
    expected = np.dstack([TWELVE_BIT_PIXELS, TWELVE_BIT_PIXELS // 2, TWELVE_BIT_PIXELS // 3])
    pixels = np.dstack([expected, np.full((6, 9), 65535)]) if has_alpha else expected
    color_type = 6 if has_alpha else 2
    scanlines = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", 9, 6, 16, color_type, 0, 0, 0),
        b"IDAT" + zlib.compress(scanlines),
        b"IEND",
    ]
    body = b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + body)
    np.testing.assert_array_equal(load_data(tmp_path), [expected], strict=True)
    assert load_data(tmp_path, columns=build_image_columns(4095, (3, 4, 2)))[0, 0, 0, 1] == 4095


def test_mixed_depths_convert_to_bytes_or_raise_with_path(tmp_path, load_data):
    Image.fromarray(BYTE_PIXELS).save(tmp_path / "a.png")
    Image.fromarray(BYTE_PIXELS.astype(np.uint16) * 257).save(tmp_path / "b.png")
    np.testing.assert_allclose(load_data(tmp_path), [BYTE_PIXELS] * 2, rtol=1e-6)
    Image.fromarray(TWELVE_BIT_PIXELS).save(tmp_path / "c.png")
    with pytest.raises(InvalidDataError, match=r"c\.png: the pixel values are from .* 255 for white"):
        load_data(tmp_path)


def test_images_are_recognized_by_content_and_other_files_are_counted(tmp_path, load_data):
    (tmp_path / "cat").mkdir()
    for name, format_name in {"a.jfif": "JPEG", "b": "PNG", "c.happy": "GIF", "d.pgm": "PPM", "e.eps": "EPS"}.items():
        Image.fromarray(BYTE_PIXELS).save(tmp_path / "cat" / name, format_name)
    (tmp_path / "labels.txt").write_text("P1 is a label")
    notes = []
    assert len(load_data(tmp_path, report_note=notes.append)) == len(load_embedded_labels(tmp_path, "training")) == 4
    assert notes == ["skipped 2 files in no supported image format, with the suffixes '.eps', '.txt'"]
    np.testing.assert_array_equal(load_data(tmp_path / "cat" / "b"), [BYTE_PIXELS])
