"""The periodic work of the supervisor process."""

import asyncio
import itertools
from datetime import timedelta

from neurond_server.jobs.job_queue import JobQueue
from neurond_server.logs import convert_exception
from neurond_server.settings import Settings
from neurond_server.uploads.upload_directory import UploadDirectory

_INTERVAL_SECONDS = 1
_RECORD_CLEANUP_INTERVAL_ITERATIONS = 3600
# The cleanup reads every job record, which a short-lived server should not wait for.
_FIRST_RECORD_CLEANUP_ITERATION = 30


async def run_maintenance_loop(settings: Settings, uploads: UploadDirectory, queue: JobQueue | None) -> None:
    """Run until cancelled. A read-only replica has no `queue`, and only expires uploads."""
    for iteration in itertools.count():
        await asyncio.sleep(_INTERVAL_SECONDS)
        try:
            await _run_maintenance(settings, uploads, queue, iteration)
        except Exception as error:
            convert_exception(error)  # Logs it. The next iteration retries.


async def _run_maintenance(
    settings: Settings, uploads: UploadDirectory, queue: JobQueue | None, iteration: int
) -> None:
    if queue is None:
        await asyncio.to_thread(uploads.delete_expired_uploads, settings.upload_seconds, ())
        return
    queue.trainer_pool.replace_dead_trainers()
    queue.record_job_metrics()
    await queue.save_records()
    await asyncio.to_thread(uploads.delete_expired_uploads, settings.upload_seconds, queue.get_dataset_ids_in_use())
    if iteration % _RECORD_CLEANUP_INTERVAL_ITERATIONS == _FIRST_RECORD_CLEANUP_ITERATION:
        await queue.delete_old_records(timedelta(days=settings.job_days))
