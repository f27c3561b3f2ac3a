"""Requests that arrive in parts, because a proxy limits the size of a call.

Each is a file beside the uploads, so every worker can read it, and it expires as an upload does.
"""

import asyncio
import contextlib
import os
import re
import secrets
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import BinaryIO

from neurond.protocol.proxy_support import MESSAGE_LENGTH_PREFIX
from neurond_models.errors import InvalidArgumentError, NotFoundError, TooLargeError
from neurond_server.settings import MIB, Settings
from neurond_server.uploads.upload_directory import UploadDirectory

_ID_PREFIX = "staged-"
_ID_PATTERN = re.compile(f"{_ID_PREFIX}[0-9a-f]{{32}}")
_FILE_NAME = "messages"


class StagedRequests:
    def __init__(self, settings: Settings, uploads: UploadDirectory) -> None:
        self._settings = settings
        self._uploads = uploads

    def write_part(self, staged_id: str, offset: int, content: bytes) -> str:
        """Write `content` at `offset`, and return the ID. An empty `staged_id` starts a new request. This blocks."""
        staged_id = staged_id or self._create_request()
        with self._open_file(staged_id) as file:
            size = file.seek(0, os.SEEK_END)
            if offset > size:
                raise InvalidArgumentError(f"offset must be at most {size}, the size received so far, not {offset}")
            max_upload_mib = self._settings.max_upload_mib
            if offset + len(content) > max_upload_mib * MIB:
                Path(file.name).unlink()
                raise TooLargeError(f"the upload exceeds the server's limit of {max_upload_mib} MiB (--max-upload-mib)")
            file.seek(offset)
            file.write(content)
        return staged_id

    def write_message(self, message: bytes) -> str:
        """Stage a request that consists of `message`, and return its ID. This blocks."""
        staged_id = self._create_request()
        with self._open_file(staged_id) as file:
            file.writelines([MESSAGE_LENGTH_PREFIX.pack(len(message)), message])
        return staged_id

    async def consume_messages(self, staged_id: str) -> AsyncGenerator[bytes]:
        """Yield the serialized messages of a staged request, and delete it."""
        with self._open_file(staged_id) as file:
            try:
                while (message := await asyncio.to_thread(self._read_message, file)) is not None:
                    yield message
            finally:
                self._uploads.delete_upload(self._uploads.path / staged_id)

    def _create_request(self) -> str:
        staged_id = _ID_PREFIX + secrets.token_hex(16)
        (self._uploads.create_directory(staged_id) / _FILE_NAME).touch()
        return staged_id

    def _open_file(self, staged_id: str) -> BinaryIO:
        """Open a staged request, and restart its expiration period."""
        if _ID_PATTERN.fullmatch(staged_id):
            directory = self._uploads.path / staged_id
            with contextlib.suppress(FileNotFoundError):
                os.utime(directory)
                return (directory / _FILE_NAME).open("r+b")
        raise NotFoundError(f"there is no staged request {staged_id!r:.100} on this server; it may have expired")

    def _read_message(self, file: BinaryIO) -> bytes | None:
        prefix = file.read(MESSAGE_LENGTH_PREFIX.size)
        if not prefix:
            return None
        if len(prefix) == MESSAGE_LENGTH_PREFIX.size:
            [length] = MESSAGE_LENGTH_PREFIX.unpack(prefix)
            max_message_mib = self._settings.max_message_mib
            if length > max_message_mib * MIB:
                raise TooLargeError(
                    f"a message has {length:,} bytes, and the limit is --max-message-mib={max_message_mib}"
                )
            if len(message := file.read(length)) == length:
                return message
        raise InvalidArgumentError(f"the staged request ends inside a message, at byte {file.tell():,}")
