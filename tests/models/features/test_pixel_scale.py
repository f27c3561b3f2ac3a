"""`python -m tests.models.features.test_pixel_scale` wrote the golden version. Never regenerate it."""

import json
from pathlib import Path

import numpy as np
import pytest

import neurond
from neurond_models.errors import InvalidDataError
from neurond_models.features.pixel_scale import convert_pixels, infer_pixel_range, is_pixel_data

GOLDEN_DIRECTORY = Path(__file__).parents[2] / "data/golden/pixel-range"
BYTE_IMAGES = np.random.default_rng(0).integers(256, size=(12, 4, 4), dtype=np.uint8)
LABELS = np.arange(12) % 2
SPEC = neurond.MLP(hidden=(4,), members=1, epochs=2)


@pytest.mark.parametrize(
    ("maximum", "expected"), [(0.3, 1), (100, 255), (1200, 4095), (60_000, 65535), (16, 16), (100_000, 100_000)]
)
def test_white_is_standard_if_training_images_fit(maximum, expected):
    assert infer_pixel_range(np.array([[[0, maximum]]], np.float64)) == (0, expected)


@pytest.mark.parametrize("pixel_range", [(0, 1), (-1, 1), (0, 16), (0, 255)])
def test_image_scale_does_not_depend_on_other_images(pixel_range):
    images = np.array([[0, 0], [0, 1], [3, 200], [514, 65535]], np.uint16)
    expected = np.concatenate([convert_pixels(image[None], pixel_range) for image in images])
    np.testing.assert_array_equal(convert_pixels(images, pixel_range), expected)
    np.testing.assert_allclose(expected[3, 1], pixel_range[1])


@pytest.mark.parametrize(
    ("image", "white"),
    [
        (BYTE_IMAGES[0] / 255, 255),
        (BYTE_IMAGES[0] / 64 - 2, 255),
        (BYTE_IMAGES[0] / 255, 4095),
        (BYTE_IMAGES[0].astype(np.uint16) * 16, 255),
        (BYTE_IMAGES[0].astype(np.uint16) * 257, 4095),
        (BYTE_IMAGES[0].astype(np.float32), 1),
    ],
)
def test_image_on_another_scale_raises_with_its_index(image, white):
    with pytest.raises(InvalidDataError, match=f"row 1.* {white} for white"):
        convert_pixels(np.stack([np.zeros_like(image), image]), (0, white))


def test_dark_image_and_mask_are_unchanged():
    for images, white in [(BYTE_IMAGES % 2.0, 255), (BYTE_IMAGES % 2, 1), (BYTE_IMAGES % 17, 15)]:
        assert convert_pixels(images, (0, white)) is images


def test_rule_does_not_apply_if_it_would_reject_a_training_row():
    windows = BYTE_IMAGES.astype(np.float64)
    assert is_pixel_data(windows, (0, 255))
    windows[0] /= 255
    assert not is_pixel_data(windows, (0, 255))


def test_server_applies_rule_to_every_form_and_call(client):
    client.train("byte-pixels", BYTE_IMAGES, LABELS, spec=SPEC)
    unit_images = BYTE_IMAGES / 255
    record = {f"x{index}": value for index, value in enumerate(unit_images[0].ravel().tolist())}
    for rows in (unit_images, record):
        with pytest.raises(InvalidDataError, match="255 for white"):
            client.predict("byte-pixels", rows)
    for method in (client.evaluate, client.explain, client.update):
        with pytest.raises(InvalidDataError, match="255 for white"):
            method("byte-pixels", unit_images, LABELS)

    client.train("unit-pixels", unit_images, LABELS, spec=SPEC)
    client.update("unit-pixels", BYTE_IMAGES, LABELS, promote=True)
    actual = client.predict("unit-pixels", BYTE_IMAGES)
    assert not actual.warnings
    np.testing.assert_allclose(
        actual.probabilities, client.predict("unit-pixels", unit_images).probabilities, atol=1e-6
    )


def test_golden_version_scales_bytes_to_its_pixel_range():
    expected = json.loads((GOLDEN_DIRECTORY / "answers.json").read_text())
    actual = neurond.load(GOLDEN_DIRECTORY / "model.safetensors").predict(BYTE_IMAGES).probabilities
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_flattened_byte_images_reject_unit_floats(client, model_name):
    rows = np.random.default_rng(0).integers(256, size=(40, 64)).astype(np.float32)
    model = client.train(model_name, rows, np.arange(40) % 2, spec=SPEC)
    with pytest.raises(InvalidDataError, match="255 for white"):
        client.predict(model, rows / 255)
    assert not is_pixel_data(rows[:, :63], (0, 255))
    assert not is_pixel_data(rows // 2, (0, 255))


if __name__ == "__main__":
    from tempfile import TemporaryDirectory

    GOLDEN_DIRECTORY.mkdir()
    with TemporaryDirectory() as store, neurond.Client(store=store) as golden_client:
        golden_client.train("pixels", BYTE_IMAGES / 255, LABELS, spec=SPEC)
        golden_client.export_model("pixels", GOLDEN_DIRECTORY / "model.safetensors")
        probabilities = golden_client.predict("pixels", BYTE_IMAGES / 255).probabilities
    (GOLDEN_DIRECTORY / "answers.json").write_text(json.dumps(probabilities.tolist()) + "\n")
