"""A job's progress as a bar, in a terminal or a notebook."""

import sys
import warnings

from hone.v1.tuning_pb2 import JOB_STATE_DONE, Job

_LOG_SECONDS = 2


def _time_text(seconds: float) -> str:
    scale, unit = next(
        (pair for pair in ((1, "s"), (1e-3, "ms"), (1e-6, "us")) if seconds >= pair[0]),
        (1e-9, "ns"),
    )
    return f"{seconds / scale:.3g} {unit}"


def _status(job: Job) -> str:
    parts = [f"{job.trials_done} trials"]
    for totals in job.totals:
        if totals.timed_tasks:
            time = _time_text(totals.seconds)
            tasks = f"{totals.timed_tasks} of {totals.tasks} tasks"
            parts.append(f"{time} in {tasks}" if totals.of_model else f"best {time}")
    if failed := sum(kind.count for totals in job.totals for kind in totals.failures):
        parts.append(f"{failed} failed")
    if disturbed := sum(totals.disturbed_trials for totals in job.totals):
        parts.append(f"{disturbed} disturbed")
    missing = {totals.waiting_for for totals in job.totals}
    return ", ".join(parts + [f"waiting for {worker}" for worker in sorted(missing - {""})])


class ProgressBar:
    def __init__(self, job: Job, is_shown: bool) -> None:
        # This is slow to import, and `load` has no use for it.
        with warnings.catch_warnings():
            # A notebook without ipywidgets gets a warning, and then a bar of text, which will do.
            warnings.filterwarnings("ignore", "IProgress not found")
            from tqdm.auto import tqdm

        has_budget = job.trials or job.time_seconds
        is_live = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._bar = tqdm(
            desc=job.workload,
            total=1 if has_budget else None,
            bar_format=("{l_bar}{bar}| " if has_budget else "{desc}: ") + "{elapsed}{postfix}",
            mininterval=0.1 if is_live else _LOG_SECONDS,
            miniters=0,
            dynamic_ncols=True,
            disable=not is_shown,
        )

    def update(self, job: Job) -> None:
        used = min((totals.budget_used for totals in job.totals), default=0)
        self._bar.n = 1 if job.state == JOB_STATE_DONE else used
        # A job that waits sends nothing more, so there may be no later chance to draw it.
        self._bar.set_postfix_str(_status(job), refresh=job.trials_done == 0)
        self._bar.update(0)

    def close(self) -> None:
        self._bar.close()
