import re
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

EXAMPLE_PATH = Path(__file__).parents[1] / "examples/compress_photo.py"
# Neither is a multiple of the block size.
WIDTH = 77
HEIGHT = 61


def write_smooth_image(path, seed):
    pixels = np.random.default_rng(seed).integers(256, size=(9, 9), dtype=np.uint8)
    Image.fromarray(pixels).resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC).save(path)


def test_example_round_trips_image_with_partial_blocks(tmp_path):
    write_smooth_image(tmp_path / "photo.png", seed=0)
    write_smooth_image(tmp_path / "other.png", seed=1)
    command = [sys.executable, EXAMPLE_PATH, "photo.png", "--train", "other.png", "--step", "0.1"]
    output = subprocess.check_output(command, cwd=tmp_path, text=True)

    captions = re.findall(r"(\w+): (\S+) bits per pixel, (\S+) dB", output)
    assert [name for name, _, _ in captions] == ["autoencoder", "PCA", "JPEG"]
    _, actual_bits_per_pixel, actual_psnr = captions[0]

    expected_bits_per_pixel = 8 * (tmp_path / "photo.codes").stat().st_size / (WIDTH * HEIGHT)
    assert actual_bits_per_pixel == f"{expected_bits_per_pixel:.3f}"

    comparison = np.asarray(Image.open(tmp_path / "photo-compared.png"), float)
    original, decompressed, _, _ = np.hsplit(comparison[-HEIGHT:], 4)
    expected_psnr = 10 * np.log10(255**2 / np.mean((original - decompressed) ** 2))
    assert actual_psnr == f"{expected_psnr:.2f}"
    assert float(actual_psnr) > 30
