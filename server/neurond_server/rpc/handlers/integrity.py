"""CheckStore."""

import asyncio
import logging
import time

from neurond.v1 import service_pb2 as pb
from neurond_models.errors import ReadOnlyError
from neurond_server.logs import log_event
from neurond_server.rpc.call_context import CallContext
from neurond_server.rpc.pagination import decode_page_token, encode_page_token
from neurond_server.store.integrity import StoreChecker

# A check reads every version, so one call for a whole store would exceed the timeouts of proxies.
_MAX_PAGE_SECONDS = 2
_MAX_PAGE_PROBLEMS = 1000
_MAX_MESSAGE_LENGTH = 500


class IntegrityHandlers:
    def __init__(self, checker: StoreChecker, read_only: bool) -> None:
        self._checker = checker
        self._read_only = read_only

    async def CheckStore(self, request: pb.CheckStoreRequest, context: CallContext) -> pb.CheckStoreResponse:
        if request.repair and self._read_only:
            raise ReadOnlyError("repair changes the store, and this server is a read-only replica")
        return await asyncio.to_thread(self._check_page, request)

    def _check_page(self, request: pb.CheckStoreRequest) -> pb.CheckStoreResponse:
        deadline = time.monotonic() + _MAX_PAGE_SECONDS
        start_after = decode_page_token(request.page_token, tuple[str, int])
        response = pb.CheckStoreResponse()
        for key, problems in self._checker.check_files(request.name, start_after, request.repair):
            for problem in problems:
                response.problems.add(**problem._replace(message=problem.message[:_MAX_MESSAGE_LENGTH])._asdict())
                if problem.repaired:
                    log_event("head record repaired", logging.WARNING, model=problem.name, repair=problem.repair)
            if time.monotonic() >= deadline or len(response.problems) >= _MAX_PAGE_PROBLEMS:
                response.next_page_token = encode_page_token(key)
                break
        return response
