"""Compress a grayscale photograph with an autoencoder, decompress it, and compare the result with PCA and JPEG.

python examples/compress_photo.py camera.png --train astronaut.png brick.png coffee.png --codes 8
"""

import argparse
import io
import lzma
import math
import struct
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

import neurond

BLOCK_SIZE = 8  # pixels per side
CAPTION_HEIGHT = 24
FILE_HEADER = struct.Struct("<IIf")  # height, width, quantization step
LZMA_OPTIONS = {"format": lzma.FORMAT_RAW, "filters": [{"id": lzma.FILTER_LZMA2, "lc": 2, "pb": 0}]}


def read_image(path: Path) -> NDArray:
    return np.asarray(Image.open(path).convert("L"))


def split_into_blocks(image: NDArray) -> NDArray:
    """Return the 8x8 blocks of `image`, shape (block_count, 64). Partial blocks are padded with the edge pixels."""
    padded = np.pad(image, [(0, -size % BLOCK_SIZE) for size in image.shape], "edge")
    height, width = padded.shape
    grid = padded.reshape(height // BLOCK_SIZE, BLOCK_SIZE, width // BLOCK_SIZE, BLOCK_SIZE)
    return grid.swapaxes(1, 2).reshape(-1, BLOCK_SIZE**2)


def join_blocks(blocks: NDArray, height: int, width: int) -> NDArray:
    """Return a uint8 image, shape (height, width). This is the inverse of `split_into_blocks`."""
    block_row_count = math.ceil(height / BLOCK_SIZE)
    grid = blocks.reshape(block_row_count, -1, BLOCK_SIZE, BLOCK_SIZE).swapaxes(1, 2)
    padded = grid.reshape(block_row_count * BLOCK_SIZE, -1)
    return padded[:height, :width].round().clip(0, 255).astype(np.uint8)


def build_training_blocks(images: list[NDArray]) -> NDArray:
    """Return the blocks of `images`, augmented with 4 rotations and an offset of half a block."""
    blocks = []
    for image in images:
        for quarter_turns in range(4):
            rotated = np.rot90(image, quarter_turns)
            for offset in (0, BLOCK_SIZE // 2):
                blocks.append(split_into_blocks(rotated[offset:, offset:]))
    return np.concatenate(blocks)


def pack_integers(integers: NDArray) -> bytes:
    """Compress int16 values that are mostly near 0."""
    # Zigzag encoding maps 0, -1, 1, -2, ... to 0, 1, 2, 3, ..., so most high bytes are 0.
    unsigned = np.ascontiguousarray((integers << 1) ^ (integers >> 15))
    # All low bytes are stored before all high bytes, which gives LZMA long runs of zeros.
    byte_planes = unsigned.view(np.uint8).reshape(-1, 2).T
    return lzma.compress(byte_planes.tobytes(), **LZMA_OPTIONS)


def unpack_integers(data: bytes) -> NDArray:
    """Return the values of `pack_integers` as a flat array."""
    byte_planes = np.frombuffer(lzma.decompress(data, **LZMA_OPTIONS), np.uint8).reshape(2, -1)
    low_bytes, high_bytes = byte_planes.astype(int)
    unsigned = low_bytes | (high_bytes << 8)
    return (unsigned >> 1) ^ -(unsigned & 1)


@dataclass
class Codec:
    """A block codec. A compressed file has only the codes, so decompression needs the same network or PCA axes."""

    encode: Callable[[NDArray], NDArray]  # blocks to codes
    decode: Callable[[NDArray], NDArray]  # codes to blocks

    def compress(self, image: NDArray, step: float) -> bytes:
        codes = self.encode(split_into_blocks(image))
        quantized = (codes / step).round().astype("<i2").T  # shape (code_count, block_count)
        # The first code is mostly brightness, which is similar in adjacent blocks, so it is stored as differences.
        quantized[0, 1:] = np.diff(quantized[0])
        return FILE_HEADER.pack(*image.shape, step) + pack_integers(quantized)

    def decompress(self, data: bytes) -> NDArray:
        height, width, step = FILE_HEADER.unpack_from(data)
        block_count = math.ceil(height / BLOCK_SIZE) * math.ceil(width / BLOCK_SIZE)
        quantized = unpack_integers(data[FILE_HEADER.size :]).reshape(-1, block_count)
        quantized[0] = quantized[0].cumsum()
        return join_blocks(self.decode(quantized.T * step), height, width)


def train_autoencoder_codec(client: neurond.Client, blocks: NDArray, code_count: int) -> Codec:
    model = client.train("blocks", blocks, spec=neurond.Autoencoder(code_size=code_count))
    print(f"Trained on {len(blocks):,} blocks in {model.seconds:.1f} s")
    return Codec(
        encode=lambda rows: client.predict("blocks", rows).codes,
        decode=lambda codes: client.decode("blocks", codes).values,
    )


def fit_pca_codec(blocks: NDArray, code_count: int) -> Codec:
    mean = blocks.mean(axis=0)
    eigenvectors = np.linalg.eigh(np.cov(blocks.T)).eigenvectors  # in ascending order of eigenvalue
    axes = eigenvectors[:, ::-1][:, :code_count]
    return Codec(encode=lambda rows: (rows - mean) @ axes, decode=lambda codes: codes @ axes.T + mean)


def encode_jpeg(image: NDArray, quality: int) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "JPEG", quality=quality, optimize=True)
    return buffer.getvalue()


def compute_psnr(original: NDArray, decompressed: NDArray) -> float:
    """Return the peak signal-to-noise ratio in dB. Higher is better."""
    mean_squared_error = np.mean((original - decompressed.astype(float)) ** 2)
    return 10 * np.log10(255**2 / mean_squared_error)


def select_closest_size(candidates: list[bytes], byte_count: int) -> bytes:
    return min(candidates, key=lambda data: abs(len(data) - byte_count))


def compare_codecs(image: NDArray, autoencoder: Codec, pca: Codec, autoencoder_data: bytes) -> dict[str, NDArray]:
    """Return each codec's decompressed image by caption, at the file size closest to that of `autoencoder_data`."""
    pca_candidates = [pca.compress(image, step) for step in np.geomspace(1, 200, 120)]
    pca_data = select_closest_size(pca_candidates, len(autoencoder_data))
    jpeg_candidates = [encode_jpeg(image, quality) for quality in range(1, 100)]
    jpeg_data = select_closest_size(jpeg_candidates, len(autoencoder_data))

    results = [
        ("autoencoder", autoencoder_data, autoencoder.decompress(autoencoder_data)),
        ("PCA", pca_data, pca.decompress(pca_data)),
        ("JPEG", jpeg_data, np.asarray(Image.open(io.BytesIO(jpeg_data)))),
    ]
    images_by_caption = {}
    for name, data, decompressed in results:
        bits_per_pixel = 8 * len(data) / image.size
        caption = f"{name}: {bits_per_pixel:.3f} bits per pixel, {compute_psnr(image, decompressed):.2f} dB"
        images_by_caption[caption] = decompressed
    return images_by_caption


def draw_comparison(images_by_caption: dict[str, NDArray]) -> Image.Image:
    """Return the images side by side, each below its caption."""
    pixels = np.hstack(list(images_by_caption.values()))
    comparison = Image.fromarray(np.pad(pixels, [(CAPTION_HEIGHT, 0), (0, 0)], constant_values=255))
    image_width = comparison.width / len(images_by_caption)
    for index, caption in enumerate(images_by_caption):
        ImageDraw.Draw(comparison).text((index * image_width + 4, 3), caption, font_size=15, fill=0)
    return comparison


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photo", type=Path, help="image to compress")
    parser.add_argument("--train", type=Path, nargs="+", required=True, help="other images to train on")
    parser.add_argument("--codes", type=int, default=8, help="number of codes per block of 64 pixels")
    parser.add_argument("--step", type=float, default=0.4, help="quantization step; larger gives a smaller file")
    parser.add_argument("--output", type=Path, default=Path(), help="output directory")
    options = parser.parse_args()

    image = read_image(options.photo)
    training_blocks = build_training_blocks([read_image(path) for path in options.train])
    codes_path = options.output / f"{options.photo.stem}.codes"
    comparison_path = options.output / f"{options.photo.stem}-compared.png"

    with tempfile.TemporaryDirectory() as store, neurond.Client(store=store) as client:
        autoencoder = train_autoencoder_codec(client, training_blocks, options.codes)
        pca = fit_pca_codec(training_blocks, options.codes)
        for name, codec in (("autoencoder", autoencoder), ("PCA", pca)):
            codes = codec.encode(split_into_blocks(image))
            reconstruction = join_blocks(codec.decode(codes), *image.shape)
            print(f"{name}, {options.codes} unquantized codes per block: {compute_psnr(image, reconstruction):.2f} dB")

        codes_path.write_bytes(autoencoder.compress(image, options.step))
        images_by_caption = compare_codecs(image, autoencoder, pca, codes_path.read_bytes())

    for caption in images_by_caption:
        print(caption)
    draw_comparison({"original": image} | images_by_caption).save(comparison_path)
    print(f"Saved {codes_path} and {comparison_path}")


if __name__ == "__main__":
    main()
