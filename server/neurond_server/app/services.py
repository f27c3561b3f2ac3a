"""The router and the handlers of one worker, independent of the transport."""

import asyncio
import gc
from collections.abc import Callable
from pathlib import Path

from neurond_server.app.runtime_resources import RuntimeResources, sends_change_notifications
from neurond_server.logs import log_event
from neurond_server.rpc.auth import TokenAuthenticator
from neurond_server.rpc.handlers import MODEL_SERVICE
from neurond_server.rpc.handlers.analysis import AnalysisHandlers
from neurond_server.rpc.handlers.integrity import IntegrityHandlers
from neurond_server.rpc.handlers.jobs import JobService, ReadOnlyHandlers
from neurond_server.rpc.handlers.predict import PredictHandlers
from neurond_server.rpc.handlers.registry import RegistryHandlers
from neurond_server.rpc.handlers.transfers import TransferHandlers
from neurond_server.rpc.health import HEALTH_METHOD_NAMES, HEALTH_SERVICE, HealthHandlers
from neurond_server.rpc.open_inference.handlers import INFERENCE_SERVICE, InferenceHandlers
from neurond_server.rpc.router import RpcRouter
from neurond_server.serving.executor import PredictionExecutor, RequestRateMonitor
from neurond_server.serving.polling_resolver import PollingResolver
from neurond_server.serving.reference_resolver import DirectResolver, ReferenceResolver
from neurond_server.serving.unary_batcher import UnaryBatcher
from neurond_server.serving.version_cache import VersionCache
from neurond_server.settings import MIB, Settings, Tokens
from neurond_server.store.backend import Backend
from neurond_server.store.integrity import StoreChecker
from neurond_server.store.models import ModelStore
from neurond_server.system import change_notifications
from neurond_server.trainer.launcher import start_compilers
from neurond_server.uploads.staged_requests import StagedRequests
from neurond_server.uploads.upload_directory import UploadDirectory
lazy from neurond_models.kernels.compiler.jit import get_cache_directory, observe_compilation
lazy from neurond_models.versions.warmup import warm_inference_kernels


class Services:
    """`on_high_request_rate` is called repeatedly while this worker needs a core that no trainer uses."""

    def __init__(
        self,
        settings: Settings,
        tokens: Tokens,
        resources: RuntimeResources,
        backend: Backend,
        job_service: JobService,
        on_high_request_rate: Callable[[], None],
    ) -> None:
        self._settings = settings
        self._resources = resources
        self._notification_server: asyncio.Server | None = None

        model_store = ModelStore(backend)
        uploads = UploadDirectory(Path(resources.spool_directory))
        self.staged_requests = StagedRequests(settings, uploads)
        cache = VersionCache(model_store, settings.cache_mib * MIB)
        self._resolver = _create_resolver(settings, model_store, cache)
        executor = PredictionExecutor(cache, self._resolver, RequestRateMonitor(on_high_request_rate), settings.threads)

        self.router = RpcRouter(settings, TokenAuthenticator(tokens))
        self._health = HealthHandlers([MODEL_SERVICE.full_name, INFERENCE_SERVICE.full_name], settings.read_only)
        batcher = UnaryBatcher(executor, self.router.memory_budget)
        self._predict_handlers = PredictHandlers(executor, batcher, uploads, self.router.call_slots)
        self.router.add_service(
            MODEL_SERVICE,
            [
                job_service,
                self._predict_handlers,
                AnalysisHandlers(executor, uploads, settings.threads),
                RegistryHandlers(model_store, executor),
                IntegrityHandlers(StoreChecker(backend), settings.read_only),
                TransferHandlers(settings, model_store, uploads),
            ],
            overrides=[ReadOnlyHandlers()] if settings.read_only else [],
        )
        self.router.add_service(
            INFERENCE_SERVICE, [InferenceHandlers(model_store, executor, batcher, self._health.is_ready)]
        )
        self.router.add_service(HEALTH_SERVICE, [self._health], method_names=HEALTH_METHOD_NAMES)

    @property
    def has_pending_work(self) -> bool:
        """Whether anything is in progress that a graceful shutdown waits for. An idle stream is not."""
        return self.router.has_finite_calls or self._predict_handlers.has_pending_batches

    async def subscribe_to_changes(self) -> None:
        """Apply this server's changes to the store at once, without waiting for the next poll."""
        if sends_change_notifications(self._settings):
            self._notification_server = await change_notifications.start_listener(
                self._resources.private_directory, self._resolver.refresh_model
            )

    async def warm_up(self) -> None:
        if self._settings.warm:
            await asyncio.to_thread(self._warm_kernels)
        # Otherwise each full garbage collection would traverse all of Numba's objects while calls wait.
        gc.freeze()

    def report_ready(self) -> None:
        self._health.set_ready(True)

    def start_draining(self) -> None:
        """Make health checks report NOT_SERVING, and stop reading from prediction streams."""
        self._health.set_ready(False)
        self._predict_handlers.start_draining()

    def _warm_kernels(self) -> None:
        """Load the inference kernels. This blocks, also for the lazy imports."""
        with observe_compilation(self._start_compilers):
            warm_inference_kernels()

    def _start_compilers(self) -> None:
        """Compile on this worker's share of the cores that neither a worker nor the first trainer occupies."""
        settings = self._settings
        log_event("compiling kernels", cache=str(get_cache_directory()))
        if settings.read_only:
            start_compilers(settings.threads // settings.workers - 1, ["inference"])
        else:
            start_compilers((settings.threads - 1) // settings.workers - 1, ["default", "inference"])


def _create_resolver(settings: Settings, model_store: ModelStore, cache: VersionCache) -> ReferenceResolver:
    if settings.uses_s3 or settings.read_only:
        return PollingResolver(model_store, cache, settings.refresh_seconds)
    return DirectResolver(model_store, cache)
