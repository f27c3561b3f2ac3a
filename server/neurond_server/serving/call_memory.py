"""Estimates the peak memory of a call that runs a version, from its encoded rows, and reserves it."""

from collections.abc import Iterable
from typing import NamedTuple

from neurond.v1 import data_pb2
from neurond_models.errors import TooLargeError
from neurond_server.serving.memory_budget import Reservation
from neurond_server.settings import MIB
from neurond_server.uploads.data_size import DataSize, measure_data
from neurond_server.uploads.upload_directory import UploadDirectory
lazy from neurond_models.versions.memory import Workload
lazy from neurond_models.versions.version import Version

# The copies of a result: in the message, in protobuf's growing buffer, as bytes, and in the transport.
_RAW_COPY_COUNT = 4
# The buffer of a list field also grows by doubling.
_LIST_COPY_COUNT = 6
_LIST_VALUE_BYTES = 8
_MAX_MESSAGE_BYTES = 2000 * MIB
# The suggested row count lets this many calls share the budget.
_SUGGESTED_CONCURRENCY = 8


class ResponseFormat(NamedTuple):
    # Whether numbers are sent as bytes instead of lists.
    is_raw: bool = False
    # The caller's limit on the size of a response with several rows, or 0 for none.
    max_bytes: int = 0


def measure_payloads(payloads: Iterable[data_pb2.Data], uploads: UploadDirectory) -> DataSize:
    """Return the total size of `payloads`. This blocks if one refers to an upload."""
    sizes = [measure_data(payload, uploads) for payload in payloads]
    return DataSize(
        row_count=sum(size.row_count for size in sizes),
        decoded_bytes=sum(size.decoded_bytes for size in sizes),
        is_matrix=len(sizes) == 1 and sizes[0].is_matrix,  # several matrices are concatenated
    )


async def reserve_call_memory(
    reservation: Reservation, version: Version, workload: Workload, decoded_bytes: int, response_format: ResponseFormat
) -> None:
    """Grow `reservation`, which covers the request, to the call's peak. Raise TooLargeError or BusyError instead."""
    total_bytes, response_bytes = _estimate_call_bytes(version, workload, response_format)
    total_bytes += reservation.size_bytes + decoded_bytes
    row_count = workload.row_count
    try:
        if row_count > 1 and 0 < response_format.max_bytes < response_bytes:
            raise TooLargeError(
                f"the response would have about {response_bytes / MIB:,.1f} MiB, "
                f"and the limit is max_response_bytes={response_format.max_bytes}"
            )
        if response_bytes > _MAX_MESSAGE_BYTES:
            raise TooLargeError(
                f"the response would have about {response_bytes / MIB:,.0f} MiB, and a protobuf message is limited to "
                "2 GiB; send fewer rows in each call"
            )
        await reservation.reserve_peak(total_bytes)
    except TooLargeError as error:
        if workload.operation == "predict" and row_count > 1:
            fraction = reservation.budget.max_bytes / _SUGGESTED_CONCURRENCY / total_bytes
            # Half of the limit leaves room for the class labels, which do not shrink with the row count.
            fraction = min(fraction, (response_format.max_bytes or _MAX_MESSAGE_BYTES) / 2 / response_bytes)
            error.suggested_row_count = max(1, int(fraction * row_count))
        raise


def _estimate_call_bytes(version: Version, workload: Workload, response_format: ResponseFormat) -> tuple[int, int]:
    """Return the memory for the computation and the response, and the size of the response alone."""
    estimate = version.estimate_memory(workload)
    response_bytes = estimate.result_bytes
    if not response_format.is_raw:
        response_bytes = max(response_bytes, _LIST_VALUE_BYTES * estimate.result_value_count)
    encoding_bytes = (_RAW_COPY_COUNT if response_format.is_raw else _LIST_COPY_COUNT) * response_bytes
    return estimate.working_bytes + encoding_bytes, response_bytes
