"""Structured logging: one JSON object per line on standard error.

An error message may quote a caller's data, so only the error's reason, or its type and stack, is logged.
"""

import logging
import traceback
from datetime import UTC, datetime
from typing import Any

import msgspec

from neurond_models.errors import NeurondError, StorageError

_logger = logging.getLogger("neurond")


def start_logging(level_name: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter())
    logging.getLogger().addHandler(handler)
    _logger.setLevel(level_name.upper())


def log_event(event: str, level: int = logging.INFO, **fields: Any) -> None:
    _logger.log(level, event, extra={"fields": fields})


def convert_exception(error: Exception) -> NeurondError:
    """Return the error to send to the caller for any exception. Storage failures and internal errors are logged."""
    if isinstance(error, NeurondError):
        return error
    if isinstance(error, OSError) and error.strerror:
        log_event("storage failed", logging.ERROR, cause=error.strerror, file=str(error.filename or ""))
        return StorageError(f"the server's storage failed: {error.strerror}")
    _logger.error("internal error", exc_info=error)
    return NeurondError(f"internal error: {type(error).__name__}: {error}")


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            # Only the first line, unformatted: a library's arguments and later lines may contain a request.
            "event": str(record.msg).partition("\n")[0],
            "pid": record.process,
            **getattr(record, "fields", {}),
        }
        error = record.exc_info[1] if record.exc_info else None
        if error:
            frames = traceback.extract_tb(error.__traceback__)
            entry["error"] = type(error).__name__
            entry["stack"] = [f"{frame.filename}:{frame.lineno}" for frame in frames]
        return msgspec.json.encode(entry).decode()
