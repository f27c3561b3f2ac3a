def test_background_jobs_can_be_listed_watched_and_cancelled(run_cli, iris_path, model_name):
    command = ("train", iris_path, "--target", "species", "--name", model_name, "--background")
    short_job_id = run_cli(*command).stdout.strip()
    assert run_cli("watch", short_job_id).stdout.startswith(f"{model_name}:1\n")
    assert run_cli("cancel", short_job_id).stdout == f"Job {short_job_id} was not cancelled. Its state is succeeded.\n"

    long_job_id = run_cli(*command, "--epochs", "10000000", "--no-early-stopping").stdout.strip()
    assert run_cli("cancel", long_job_id).stdout == f"Cancelled job {long_job_id}.\n"
    assert "cancelled" in run_cli("watch", long_job_id, exit_code=1).stderr

    states = {job["id"]: job["state"] for job in run_cli("jobs", model_name, "--json").parse_json()}
    assert states == {short_job_id: "succeeded", long_job_id: "cancelled"}
    assert f"{model_name}:1" in run_cli("jobs", model_name).stdout
