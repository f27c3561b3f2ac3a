"""The lifecycle of training jobs, in the supervisor process.

A Train call takes these steps:

1. `job_queue` validates the request (`train_request`). If its `request_id` names an existing job, the call joins that
   job. Otherwise the queue creates an `active_job` and starts a task for it.
2. In that task, `job_runner` writes the job record, acquires a trainer process from `trainer_pool`, and sends it the
   request. For a search, `search` first runs the trials.
3. The trainer (`neurond_server.trainer`) runs `neurond_models.training.pipeline`, reports progress and returns the
   version's file. It never accesses the store.
4. `job_runner` publishes the version, `promotion` decides whether it becomes live, and the final record is written.
5. The call returns the finished job. A background call has already returned, when the first record was written.

`job_reader` reads the job records of all servers from the store, and `maintenance` runs the periodic cleanup.
"""
