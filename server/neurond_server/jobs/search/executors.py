"""Selects where the trials of a search run: on this server's trainers, or on a Dask cluster."""

import asyncio
from contextlib import AbstractAsyncContextManager, nullcontext

from neurond_models.search.scores import Score
from neurond_server.jobs.search.trial_executor import TrialExecutor
from neurond_server.jobs.trainer_pool import TrainerPool
from neurond_server.settings import Settings
from neurond_server.trainer.messages import SpecOverrides, TrainCommand, TrialCommand, TrialResult
lazy from neurond_server.jobs.search.dask_executor import connect_to_cluster


async def select_executor(
    settings: Settings, pool: TrainerPool, task: TrainCommand
) -> AbstractAsyncContextManager[TrialExecutor]:
    """Return a context manager that provides the executor for the trials of `task`."""
    if settings.scheduler:
        # The lambda resolves the lazy import in a thread, because importing Dask takes 1 s.
        return await asyncio.to_thread(lambda: connect_to_cluster(settings.scheduler, task))
    return nullcontext(_build_local_executor(pool, settings.trainers, task))


def _build_local_executor(pool: TrainerPool, trainer_count: int, task: TrainCommand) -> TrialExecutor:
    # Trials wait here and not in the pool's queue, so that another job gets the next free trainer.
    trainer_slots = asyncio.Semaphore(trainer_count)

    async def run_trial(overrides: SpecOverrides) -> Score:
        trial_task = TrialCommand(
            request_path=task.request_path,
            upload_directory=task.upload_directory,
            memory_bytes=task.memory_bytes,
            overrides=overrides,
        )
        async with trainer_slots, pool.acquire_trainer() as trainer:
            result = await trainer.run_task(pool.assign_threads(trial_task), TrialResult)
            return result.score

    return run_trial
