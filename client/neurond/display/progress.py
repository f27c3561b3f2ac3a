"""A job's progress bar, on standard error."""

import sys
from typing import Any, Self

lazy from tqdm.auto import tqdm

from neurond.display.formatting import format_count
from neurond.results import Job, Leaderboard
from neurond_models.results import Progress

_BAR_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {elapsed}{postfix}"


class ProgressBar:
    """A bar that first appears when `show_job` is called. If `enabled` is None, it needs a terminal or a notebook."""

    def __init__(self, enabled: bool | None) -> None:
        self.is_visible = _is_interactive() if enabled is None else enabled
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def show_job(self, job: Job) -> None:
        """Redraw the bar with the progress of `job`."""
        if not self.is_visible or job.done:
            return
        if self._bar is None:
            self._bar = tqdm(desc=job.name, total=1.0, leave=False, bar_format=_BAR_FORMAT, dynamic_ncols=True)
        self._bar.n = job.progress.done
        self._bar.set_postfix_str(_describe_job(job))


def _is_interactive() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def _describe_job(job: Job) -> str:
    if job.progress.epochs:
        return _describe_training(job.progress)
    if job.leaderboard and job.leaderboard.trials:
        return _describe_search(job.leaderboard)
    return "queued" if job.state == "queued" else "preparing"


def _describe_training(progress: Progress) -> str:
    parts = [f"epoch {progress.epoch}/{progress.epochs}"]
    if progress.loss is not None:
        parts.append(f"loss {progress.loss:.4g}")
    if progress.validation_loss is not None:
        parts.append(f"validation loss {progress.validation_loss:.4g}")
    parts.append(f"{progress.rows_per_second:,.0f} rows/s")
    if progress.seconds_left is not None:
        parts.append(f"{progress.seconds_left:.0f} s left")
    return ", ".join(parts)


def _describe_search(leaderboard: Leaderboard) -> str:
    text = format_count(len(leaderboard.trials), "trial")
    best_score = leaderboard.trials[0].score
    if best_score is not None:
        text += f", best {leaderboard.metric} {best_score:.4g}"
    return text
