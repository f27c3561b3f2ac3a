"""The file format of a version: a safetensors file whose header holds one JSON document."""

import hashlib
import zlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import safetensors.numpy
from numpy.typing import DTypeLike

from neurond_models.cell_issues import redact_warnings
from neurond_models.data import Array
from neurond_models.errors import DamagedVersionError, TooLargeError
from neurond_models.results import Summary
from neurond_models.specs import KINDS, Spec

# Each format only adds optional fields and tensors, which a reader of an earlier format would silently ignore.
FORMAT = 2
_METADATA_KEY = "neurond"
_CHECKSUM_PLACEHOLDER = b"0" * 64
_LENGTH_PREFIX_BYTES = 8  # A safetensors file starts with the length of its header.
# safetensors limits its header to 100 MB, so the summary of a very wide table is compressed.
_MAX_PLAIN_SUMMARY_BYTES = 2**25
_MAX_COMPRESSED_SUMMARY_BYTES = 2**26
_MAX_SUMMARY_BYTES = 2**29


class _Envelope(msgspec.Struct, omit_defaults=True):
    checksum: str  # SHA-256 of the entire file, computed with `_CHECKSUM_PLACEHOLDER` in this field
    format: int
    summary: msgspec.Raw = msgspec.Raw()
    # If set, the summary's JSON in zlib format, in place of `summary`.
    compressed_summary: bytes | None = None


class _SafetensorsHeader(msgspec.Struct):
    metadata: dict[str, str] = msgspec.field(name="__metadata__")


def spec_to_json(spec: Spec) -> dict[str, Any]:
    """Return the kind and the set options of `spec` as a JSON-serializable dict."""
    document: dict[str, Any] = {"kind": spec.kind}
    for name, value in spec.get_set_options().items():
        document[name] = dict(value) if isinstance(value, Mapping) else value
    return document


def spec_from_json(document: Mapping[str, Any]) -> Spec:
    """Return the spec that `spec_to_json` converted to `document`."""
    spec_type = KINDS[document["kind"]]
    options = {name: value for name, value in document.items() if name != "kind"}
    return spec_type(**options)


def serialize_version(summary: Summary, tensors: Mapping[str, Array]) -> bytes:
    """Return the content of a version file, including its checksum."""
    specs = {"spec": spec_to_json(summary.spec), "member_specs": list(map(spec_to_json, summary.member_specs))}
    summary_json = msgspec.json.encode(vars(summary) | specs)
    envelope = _Envelope(_CHECKSUM_PLACEHOLDER.decode(), FORMAT, msgspec.Raw(summary_json))
    if len(summary_json) > _MAX_PLAIN_SUMMARY_BYTES:
        envelope = _Envelope(envelope.checksum, FORMAT, compressed_summary=_compress_summary(summary_json))
    content = safetensors.numpy.save(
        # safetensors saves incorrect values for a non-contiguous array.
        {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()},
        {_METADATA_KEY: msgspec.json.encode(envelope).decode()},
    )
    checksum = hashlib.sha256(content).hexdigest().encode()
    return content.replace(_CHECKSUM_PLACEHOLDER, checksum, 1)


def read_summary(content: bytes) -> Summary:
    """Return the summary of a version file. `content` may be only the header, so the checksum is not verified."""
    summary = read_stored_summary(content)
    return replace(summary, warnings=redact_warnings(summary.warnings))


def read_stored_summary(content: bytes) -> Summary:
    """Return the summary as the file has it. If an earlier release wrote it, its warnings may quote training rows."""
    try:
        document = msgspec.json.decode(_read_summary_json(content), type=dict[str, Any])
        # msgspec cannot select the subclass of Spec, so the specs are converted separately.
        summary = msgspec.convert(document | {"spec": {}, "member_specs": ()}, Summary)
        member_specs = tuple(map(spec_from_json, document.get("member_specs", ())))
        return replace(summary, spec=spec_from_json(document["spec"]), member_specs=member_specs)
    except (ValueError, TypeError, KeyError, AttributeError, zlib.error) as error:
        raise DamagedVersionError(f"the version's summary cannot be read: {error}") from None


def verify_checksum(content: bytes) -> None:
    """Raise DamagedVersionError unless the stored checksum is that of `content`."""
    expected_checksum = _read_envelope(content).checksum.encode()
    checksum_offset = max(0, content.find(expected_checksum))
    view = memoryview(content)
    digest = hashlib.sha256(view[:checksum_offset])
    digest.update(_CHECKSUM_PLACEHOLDER)
    digest.update(view[checksum_offset + len(_CHECKSUM_PLACEHOLDER) :])
    if digest.hexdigest().encode() != expected_checksum:
        raise DamagedVersionError("the version's checksum does not match its content")


def read_tensors(content: bytes) -> dict[str, Array]:
    """Return the tensors of a version file by name. Raises ValueError if the file is malformed."""
    try:
        return safetensors.numpy.load(content)
    except safetensors.SafetensorError as error:
        raise ValueError(error) from None


def get_checked_tensor(
    tensors: Mapping[str, Array], name: str, shape: tuple[int, ...], dtype: DTypeLike = np.float32
) -> Array:
    """Return `tensors[name]`, or raise ValueError unless it has `shape` and `dtype`. Files are untrusted input."""
    if name not in tensors:
        raise ValueError(f"there is no tensor {name!r}")
    tensor = tensors[name]
    if tensor.shape != shape or tensor.dtype != dtype:
        raise ValueError(f"tensor {name!r} is {tensor.dtype} {tensor.shape}, not {np.dtype(dtype)} {shape}")
    return tensor


def _compress_summary(summary_json: bytes) -> bytes:
    compressed_summary = zlib.compress(summary_json, zlib.Z_BEST_SPEED)
    if len(summary_json) > _MAX_SUMMARY_BYTES or len(compressed_summary) > _MAX_COMPRESSED_SUMMARY_BYTES:
        raise TooLargeError(
            f"the column names and class labels need {len(summary_json) >> 20:,} MiB, which a version file cannot "
            "hold; use shorter names"
        )
    return compressed_summary


def _read_summary_json(content: bytes) -> msgspec.Raw | bytes:
    envelope = _read_envelope(content)
    if envelope.compressed_summary is None:
        return envelope.summary
    return zlib.decompressobj().decompress(envelope.compressed_summary, _MAX_SUMMARY_BYTES)


def _read_envelope(content: bytes) -> _Envelope:
    header_end = _LENGTH_PREFIX_BYTES + int.from_bytes(content[:_LENGTH_PREFIX_BYTES], "little")
    try:
        header = msgspec.json.decode(memoryview(content)[_LENGTH_PREFIX_BYTES:header_end], type=_SafetensorsHeader)
        envelope = msgspec.json.decode(header.metadata[_METADATA_KEY], type=_Envelope)
    except ValueError, KeyError, RecursionError:
        raise DamagedVersionError("the file is truncated, corrupt, or not a neurond version") from None
    if not 1 <= envelope.format <= FORMAT:
        raise DamagedVersionError(f"the file has format {envelope.format}, but this release reads 1 to {FORMAT}")
    return envelope
