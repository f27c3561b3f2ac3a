"""The commands that manage training jobs: `jobs`, `watch` and `cancel`."""

import click

from neurond.cli.connection import add_server_options, connect_client
from neurond.cli.help import SectionedCommand
from neurond.cli.options import json_option, optional_name_argument
from neurond.cli.output import print_json, print_result, print_stderr, print_table, print_trained_model
lazy from neurond.results import Job

_MAX_ERROR_LENGTH = 100
_job_argument = click.argument("job_id", metavar="JOB")


@click.command("jobs", cls=SectionedCommand)
@optional_name_argument
@click.option("--limit", type=click.IntRange(1), default=20, help="Maximum number of jobs to list. Default: 20.")
@json_option
@add_server_options
def list_jobs(name: str, limit: int, as_json: bool) -> None:
    """List training jobs, newest first.

    With NAME, only the jobs of that model are listed.

    Examples:
      neurond jobs
      neurond jobs churn --json
    """
    jobs = connect_client().list_jobs(name, limit=limit)
    if as_json:
        print_json(jobs)
    elif jobs:
        rows = [(job.id, job.name, job.state, job.created, _describe_result(job)) for job in jobs]
        print_table(("id", "model", "state", "created", "result"), rows)
    else:
        print_stderr("There are no jobs.")


def _describe_result(job: Job) -> str:
    if job.state == "running":
        return f"{job.progress.done:.0%} done"
    if job.model:
        return job.model.reference
    return str(job.error or "")[:_MAX_ERROR_LENGTH]


@click.command("watch", cls=SectionedCommand)
@_job_argument
@json_option
@add_server_options
def watch_job(job_id: str, as_json: bool) -> None:
    """Wait for a job to finish, and print the version that it created.

    JOB is a job ID, as printed by --background and 'neurond jobs'. Ctrl-C stops waiting, and the job keeps running.

    Examples:
      neurond watch "$(neurond train churn.csv --target Churn --background)"
    """
    model = connect_client().wait_job(job_id)
    print_trained_model(model, as_json, promotion_requested=model.comparison is not None)


@click.command("cancel", cls=SectionedCommand)
@_job_argument
@json_option
@add_server_options
def cancel_job(job_id: str, as_json: bool) -> None:
    """Cancel a queued or running job, so that it creates no version.

    JOB is a job ID, as printed by --background and 'neurond jobs'.

    Examples:
      neurond cancel 5f0c9d1e7a6b4c3d8e2f1a0b9c8d7e6f
    """
    job = connect_client().cancel_job(job_id)
    if job.state == "cancelled":
        message = f"Cancelled job {job.id}."
    else:
        message = f"Job {job.id} was not cancelled. Its state is {job.state}."
    print_result(as_json, vars(job), message)
