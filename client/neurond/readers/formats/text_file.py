"""Decompression and character decoding of text files."""

import io
from collections.abc import Generator, Iterator
from pathlib import Path

import pyarrow as pa
lazy import chardet

from neurond_models.errors import InvalidDataError

COMPRESSION_BY_SUFFIX = frozendict({".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"})
_CHUNK_BYTES = 1 << 20
_MAX_SAMPLE_BYTES = 2 << 20


class TextFile:
    """A text file that can be read repeatedly. If `charset` is None, the encoding is detected."""

    def __init__(self, path: Path, charset: str | None) -> None:
        self._path = path
        self.charset = charset or self._detect_charset()

    def open_bytes(self) -> pa.NativeFile:
        """Return a stream of the decompressed bytes."""
        return pa.input_stream(self._path, compression=COMPRESSION_BY_SUFFIX.get(self._path.suffix.lower()))

    def read_lines(self) -> Generator[str]:
        """Yield the lines with their terminators, and without a byte order mark."""
        with io.TextIOWrapper(self.open_bytes(), self.charset, newline="") as stream:
            try:
                if first_line := stream.readline():
                    yield first_line.removeprefix("\ufeff")
                yield from stream
            except UnicodeError:
                message = f"the file is not {self.charset} text. Set the spelling option charset to its encoding"
                raise InvalidDataError(message) from None

    def read_chunks(self) -> Iterator[bytes]:
        with self.open_bytes() as stream:
            while chunk := stream.read(_CHUNK_BYTES):
                yield chunk

    def _detect_charset(self) -> str:
        sample = self._read_non_ascii_sample()
        if not sample:
            return "utf-8"
        era = chardet.EncodingEra.MODERN_WEB
        charset = chardet.detect(sample, max_bytes=len(sample), prefer_superset=True, encoding_era=era)["encoding"]
        if charset is None:
            raise InvalidDataError("the file does not look like text. If it is, set the spelling option charset")
        return charset

    def _read_non_ascii_sample(self) -> bytes:
        """Return the non-ASCII lines from anywhere in the file. Only they indicate the encoding."""
        sample = bytearray()
        partial_line = b""
        for chunk_index, chunk in enumerate(self.read_chunks()):
            if chunk_index == 0 and _has_wide_characters(chunk):
                return chunk  # Splitting at newline bytes would cut such characters in half.
            if chunk.isascii() and partial_line.isascii():
                continue
            *lines, partial_line = (partial_line + chunk).splitlines(keepends=True)
            sample += b"".join(line for line in lines if not line.isascii())
            if len(sample) + len(partial_line) > _MAX_SAMPLE_BYTES:
                break
        if not partial_line.isascii() and len(sample) <= _MAX_SAMPLE_BYTES:
            sample += partial_line
        return bytes(sample)


def _has_wide_characters(chunk: bytes) -> bool:
    """Return whether more than 1 in 64 of the first bytes are 0, as in UTF-16 and UTF-32."""
    prefix = chunk[:4096]
    return 64 * prefix.count(0) > len(prefix)
