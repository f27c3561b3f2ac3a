"""The SDK methods that list, transfer and delete versions, and that manage aliases."""

import io
import os
import secrets
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, Protocol
lazy import tempfile

import numpy as np

from neurond.atomic_file import open_atomic_file
from neurond.methods.base import BaseMethods
from neurond.methods.training import encode_promotion
from neurond.protocol import data_codec
from neurond.protocol.message_converter import from_message, to_message
from neurond.results import Model, StoreProblem, decode_model, get_reference
from neurond.transport import rpcs
from neurond.v1 import service_pb2 as pb
from neurond_models.data import Array
lazy from neurond_models.versions.version import Version

_PAGE_SIZE = 1000
_PACKAGE_DIRECTORY = str(Path(__file__).parents[1])


class RegistryMethods(BaseMethods):
    async def get_model(self, model: str | Model) -> Model:
        """Return the description of a version.

        Args:
            model: A `Model`, or a reference: "name:3", "name@alias", or "name" for the live version.

        Returns:
            The version, with its spec, columns, metrics and training history.

        Raises:
            NotFoundError: `model` does not exist.
            DamagedVersionError: The stored file is corrupt.
        """
        return await self._fetch_model(model)

    async def list_models(self, name: str = "") -> list[Model]:
        """List all models, or all versions of 1 model. A corrupt version is omitted, with a `UserWarning`.

        Args:
            name: The model whose versions to list. By default, each model is listed once, by its live version, or
                by its newest version if none is live.

        Returns:
            The versions, without `history` and `columns`. Use `get_model` for those.

        Raises:
            NotFoundError: There is no model named `name`.
        """
        models: list[Model] = []
        async for page in self._fetch_pages(rpcs.LIST_MODELS, pb.ListModelsRequest(name=name, page_size=_PAGE_SIZE)):
            models.extend(map(decode_model, page.models))
            for message in page.damaged:
                warnings.warn(message, skip_file_prefixes=(_PACKAGE_DIRECTORY,))
        return models

    async def get_weights(self, model: str | Model) -> dict[str, Array]:
        """Download the weights of a version.

        Args:
            model: A `Model`, or a reference: "name:3", "name@alias", or "name" for the live version.

        Returns:
            The arrays by name. For example, "layer0.weight" has the shape (input_count, output_count).

        Raises:
            NotFoundError: `model` does not exist.
            DamagedVersionError: The stored file is corrupt.
        """
        chunks = defaultdict(list)
        shapes = {}
        async with self._open_stream(
            rpcs.GET_WEIGHTS, pb.GetWeightsRequest(model=get_reference(model), raw=True)
        ) as responses:
            async for response in responses:
                for tensor in response.tensors:
                    chunks[tensor.name].append(data_codec.decode_array(tensor.values).ravel())
                    shapes[tensor.name] = tensor.shape[:]
        return {name: np.concatenate(chunks.pop(name)).reshape(shape) for name, shape in shapes.items()}

    async def set_alias(self, model: str | Model, alias: str = "live") -> int:
        """Point an alias at a version, creating the alias if necessary.

        Args:
            model: A reference to the version, such as "name:3".
            alias: The name of the alias.

        Returns:
            The number of the version.

        Raises:
            NotFoundError: `model` does not exist.
            InvalidArgumentError: `alias` is not a valid name.
            DamagedVersionError: The version is corrupt.
        """
        return await self._update_alias(model, alias, "point")

    async def rollback(self, name: str, alias: str = "live") -> int:
        """Point an alias at its previous version.

        Each rollback goes 1 step further back in the alias's last 20 versions, and skips deleted ones.

        Args:
            name: The name of the model.
            alias: The name of the alias.

        Returns:
            The number of the version that the alias now points at.

        Raises:
            NotFoundError: The model or the alias does not exist.
            FailedPreconditionError: The alias has no previous version.
            DamagedVersionError: The previous version is corrupt.
        """
        return await self._update_alias(name, alias, "roll_back")

    async def remove_alias(self, name: str, alias: str) -> None:
        """Remove an alias without deleting its version.

        Args:
            name: The name of the model.
            alias: The name of the alias.

        Raises:
            NotFoundError: The model or the alias does not exist.
        """
        await self._update_alias(name, alias, "remove")

    async def delete_model(self, model: str | Model, *, all_versions: bool = False) -> list[int]:
        """Delete 1 version, or an entire model.

        Args:
            model: A version, such as "name:3". With `all_versions`, the name of a model.
            all_versions: Whether to delete every version and alias of the model.

        Returns:
            The numbers of the deleted versions.

        Raises:
            NotFoundError: `model` does not exist.
            FailedPreconditionError: An alias points at the version, and `all_versions` is False.
        """
        response = await self._call(
            rpcs.DELETE_MODEL, pb.DeleteModelRequest(model=get_reference(model), all_versions=all_versions)
        )
        return list(response.versions)

    async def prune(self, name: str, *, keep: int) -> list[int]:
        """Delete the old versions of a model, except the current and the previous version of each alias.

        Args:
            name: The name of the model.
            keep: The number of newest versions to keep.

        Returns:
            The numbers of the deleted versions.

        Raises:
            NotFoundError: There is no model named `name`.
        """
        response = await self._call(rpcs.DELETE_MODEL, pb.DeleteModelRequest(model=name, keep=keep))
        return list(response.versions)

    async def check_store(self, name: str = "", *, repair: bool = False) -> list[StoreProblem]:
        """Find corrupt and missing files in the store. This reads every version, and `timeout` applies to each RPC.

        Args:
            name: The model to check. By default, all models are checked.
            repair: Whether to repair the head records, which hold the aliases. No version is changed or deleted.

        Returns:
            The problems, including those that were repaired.

        Raises:
            NotFoundError: There is no model named `name`.
            ReadOnlyError: `repair` is set, and the server is a replica.
        """
        request = to_message({"name": name, "repair": repair}, pb.CheckStoreRequest)
        problems: list[StoreProblem] = []
        while True:
            page = await self._call(rpcs.CHECK_STORE, request)
            problems.extend(from_message(problem, StoreProblem) for problem in page.problems)
            if not page.next_page_token:
                return problems
            request.page_token = page.next_page_token

    async def export_model(self, model: str | Model, path: str | os.PathLike[str]) -> int:
        """Save a version as a safetensors file, for `import_model` or `neurond.load`.

        Args:
            model: A `Model`, or a reference: "name:3", "name@alias", or "name" for the live version.
            path: The file to write. An existing file is replaced atomically, and is unchanged if the call fails.

        Returns:
            The number of the exported version.

        Raises:
            NotFoundError: `model` does not exist.
            OSError: `path` cannot be written.
        """
        with ExitStack() as resources:
            file = resources.enter_context(open_atomic_file(path))
            async with self._open_stream(
                rpcs.EXPORT_MODEL, pb.ExportModelRequest(model=get_reference(model))
            ) as responses:
                async for response in responses:
                    file.write(response.chunk)
            # Closing the file syncs it to disk, which must not block an event loop.
            await self._transport.run_blocking(resources.pop_all().close)
        return response.version

    async def import_model(self, name: str, path: str | os.PathLike[str], *, promote: bool = True) -> Model:
        """Store an exported file as a new version.

        Args:
            name: The model that gets the new version. It is created if it does not exist.
            path: A file that `export_model` wrote.
            promote: Whether the new version becomes the live version.

        Returns:
            The new version.

        Raises:
            OSError: `path` cannot be read.
            InvalidArgumentError: `name` is not a valid name.
            DamagedVersionError: The file is corrupt, or has a newer format than the server supports.
            TooLargeError: The file exceeds the server's size limit.
        """
        first_request = to_message({"name": name, "promote": encode_promotion(promote)}, pb.ImportModelRequest)
        first_request.request_id = secrets.token_hex(8)
        # A proxy can cause a second attempt, and a pipe can be read only once.
        content = None if Path(path).is_file() else await self._transport.run_blocking(Path(path).read_bytes)
        with ExitStack() as files:

            def generate_requests() -> Iterator[pb.ImportModelRequest]:
                file = files.enter_context(Path(path).open("rb")) if content is None else io.BytesIO(content)
                return _generate_import_requests(first_request, file)

            response = await self._transport.call_rpc(rpcs.IMPORT_MODEL, generate_requests)
        return decode_model(response.model)

    async def _update_alias(self, model: str | Model, alias: str, action: str) -> int:
        request = to_message({"model": get_reference(model), "alias": alias, "action": action}, pb.SetAliasRequest)
        response = await self._call(rpcs.SET_ALIAS, request)
        return response.version


def _generate_import_requests(first_request: pb.ImportModelRequest, file: BinaryIO) -> Iterator[pb.ImportModelRequest]:
    yield first_request
    # If the server rejects the import early, the file is closed while gRPC's thread is still reading ahead.
    while not file.closed and (chunk := file.read(data_codec.CHUNK_BYTES)):
        yield pb.ImportModelRequest(chunk=chunk)


class _ModelExporter(Protocol):
    """The part of `Client` that `fetch_version` uses. `Client` itself is in a higher layer."""

    def export_model(self, model: str, path: Path) -> int: ...


def fetch_version(client: _ModelExporter, model: str) -> Version:
    """Download the version that `model` refers to, and load it into this process."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "version.safetensors")
        client.export_model(model, path)
        return Version.from_bytes(path.read_bytes())
