"""GetModel, ListModels, SetAlias and DeleteModel."""

import asyncio
import bisect
import dataclasses
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from neurond.protocol.message_converter import to_message
from neurond.v1 import model_pb2
from neurond.v1 import service_pb2 as pb
from neurond_models.errors import DamagedVersionError, InvalidArgumentError, NotFoundError
from neurond_models.references import LIVE_ALIAS, Reference, check_name, parse_reference
from neurond_models.results import Summary
from neurond_server.logs import log_event
from neurond_server.rpc.auth import Scope
from neurond_server.rpc.call_context import CallContext
from neurond_server.rpc.pagination import decode_page_token, encode_page_token, resolve_page_size
from neurond_server.serving.executor import PredictionExecutor
from neurond_server.store.head import HeadRecord
from neurond_server.store.models import ModelStore

# A client with default limits accepts 4 MiB, and a page with many classes or notes could exceed that.
_MAX_PAGE_BYTES = 2**21
_MAX_ERROR_MESSAGE_LENGTH = 500
# In a list of models, the version number that stands for the live version, or else the newest.
_DEFAULT_VERSION = 0
# These options only name columns, and a caller needs them to build a request.
_INPUT_OPTION_NAMES = ("covariates",)


class RegistryHandlers:
    def __init__(self, model_store: ModelStore, executor: PredictionExecutor) -> None:
        self._model_store = model_store
        self._executor = executor
        # A dedicated pool, so that a rollback does not queue behind transfers or publications.
        self._change_thread_pool = ThreadPoolExecutor(thread_name_prefix="change")

    async def GetModel(self, request: pb.GetModelRequest, context: CallContext) -> pb.GetModelResponse:
        reference = parse_reference(request.model)
        cached = self._executor.get_cached_version(reference.name, request.model)
        if cached is None:
            return await asyncio.to_thread(self._read_model, reference, context.scope)
        loaded, head = cached
        # The SDK calls this before it predicts for a table, so it must not queue behind threads that await the store.
        return await self._executor.run_in_thread(
            lambda: _build_model_response(loaded.name, loaded.number, head, loaded.version.summary, context.scope)
        )

    async def ListModels(self, request: pb.ListModelsRequest, context: CallContext) -> pb.ListModelsResponse:
        return await asyncio.to_thread(self._list_models, request)

    async def SetAlias(self, request: pb.SetAliasRequest, context: CallContext) -> pb.SetAliasResponse:
        reference = parse_reference(request.model)
        alias = check_name(request.alias, "alias")
        number, previous_number = await self._run_change(lambda: self._change_alias(reference, alias, request.action))
        log_event("alias changed", model=reference.name, alias=alias, version=number, previous=previous_number)
        return pb.SetAliasResponse(version=number, previous=previous_number)

    async def DeleteModel(self, request: pb.DeleteModelRequest, context: CallContext) -> pb.DeleteModelResponse:
        reference = parse_reference(request.model)
        deleted_numbers = await self._run_change(lambda: self._delete_versions(reference, request))
        log_event("versions deleted", model=reference.name, count=len(deleted_numbers))
        return pb.DeleteModelResponse(versions=deleted_numbers)

    async def _run_change[T](self, change: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._change_thread_pool, change)

    def _read_model(self, reference: Reference, scope: Scope) -> pb.GetModelResponse:
        head = self._model_store.read_head(reference.name)
        number = self._model_store.resolve_version(reference, head)
        summary = self._model_store.read_version_summary(reference.name, number)
        return _build_model_response(reference.name, number, head, summary, scope)

    def _list_models(self, request: pb.ListModelsRequest) -> pb.ListModelsResponse:
        """Return 1 page of the versions of `request.name`, or of all models if it is empty."""
        page_size = resolve_page_size(request.page_size)
        start_after = decode_page_token(request.page_token, tuple[str, int]) or ("", 0)
        head = None
        if request.name:
            head = self._model_store.read_head(request.name)
            keys = [(request.name, number) for number in self._model_store.require_versions(request.name, head)]
        else:
            keys = [(name, _DEFAULT_VERSION) for name in self._model_store.list_model_names()]
        remaining_keys = keys[bisect.bisect(keys, start_after) :]
        entries = self._model_store.map_concurrently(lambda key: self._read_list_entry(*key, head), remaining_keys)

        response = pb.ListModelsResponse()
        page_bytes = 0
        for key, entry in zip(remaining_keys, entries, strict=True):
            if isinstance(entry, str):
                response.damaged.append(entry)
            elif entry is not None:
                response.models.append(entry)
                page_bytes += entry.ByteSize()
            is_page_full = len(response.models) + len(response.damaged) == page_size or page_bytes > _MAX_PAGE_BYTES
            if is_page_full and key != remaining_keys[-1]:
                response.next_page_token = encode_page_token(key)
                break
        return response

    def _read_list_entry(self, name: str, number: int, head: HeadRecord | None) -> model_pb2.Model | str | None:
        """Return the version's message, an error message if it is corrupt, or None if it was deleted."""
        try:
            if head is None:
                head = self._model_store.read_head(name)
            if number == _DEFAULT_VERSION:
                number = head.get_alias_target(LIVE_ALIAS) or self._model_store.require_versions(name, head)[-1]
            summary = self._model_store.read_version_summary(name, number)
        except NotFoundError:
            return None
        except DamagedVersionError as error:
            log_event("damaged", logging.ERROR, model=name)
            return str(error)[:_MAX_ERROR_MESSAGE_LENGTH]
        return build_model_message(name, number, head, dataclasses.replace(summary, history=(), columns=()))

    def _change_alias(self, reference: Reference, alias: str, action: int) -> tuple[int | None, int | None]:
        """Return the new and the previous version number of `alias`. A corrupt version is rejected."""
        verify_target = self._model_store.load_version
        match action:
            case pb.ALIAS_ACTION_UNSPECIFIED | pb.ALIAS_ACTION_POINT:
                return self._model_store.set_alias(reference, alias, verify_target)
            case pb.ALIAS_ACTION_ROLL_BACK:
                name = _require_model_name(reference, "roll back an alias")
                return self._model_store.roll_back_alias(name, alias, verify_target)
            case pb.ALIAS_ACTION_REMOVE:
                return self._model_store.remove_alias(_require_model_name(reference, "remove an alias"), alias)
        raise InvalidArgumentError(f"action must be one of {', '.join(pb.AliasAction.keys())}, not {action}")

    def _delete_versions(self, reference: Reference, request: pb.DeleteModelRequest) -> list[int]:
        if request.HasField("keep"):
            if request.all_versions:
                raise InvalidArgumentError("keep and all_versions are mutually exclusive")
            if request.keep < 0:
                raise InvalidArgumentError(f"keep must be at least 0, not {request.keep}")
            return self._model_store.prune_versions(_require_model_name(reference, "prune versions"), request.keep)
        if request.all_versions:
            return self._model_store.delete_all_versions(_require_model_name(reference, "delete all versions"))
        return self._model_store.delete_version(reference)


def build_model_message(name: str, number: int, head: HeadRecord, summary: object) -> model_pb2.Model:
    """Return a `Model` message. `summary` is anything that `to_message` converts to a `Summary` message."""
    fields = {"name": name, "version": number, "aliases": head.list_aliases(number), "summary": summary}
    return to_message(fields, model_pb2.Model)


def _build_model_response(
    name: str, number: int, head: HeadRecord, summary: Summary, scope: Scope
) -> pb.GetModelResponse:
    visible_summary = summary if scope is Scope.FULL else _redact_summary(summary)
    return pb.GetModelResponse(model=build_model_message(name, number, head, visible_summary))


def _redact_summary(summary: Summary) -> dict[str, object]:
    """Return only the fields needed to call the version. Notes, metrics and options can all quote training rows."""
    options = {name: value for name, value in summary.spec.get_set_options().items() if name in _INPUT_OPTION_NAMES}
    return {
        "spec": type(summary.spec)(**options),
        "task": summary.task,
        "columns": [dataclasses.replace(column, note="") for column in summary.columns],
        "classes": summary.classes,
    }


def _require_model_name(reference: Reference, operation: str) -> str:
    if reference.version is not None or reference.alias:
        raise InvalidArgumentError(
            f"to {operation}, model must be the name alone, {reference.name!r}, without a version number or an alias"
        )
    return reference.name
