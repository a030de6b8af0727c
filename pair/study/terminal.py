"""What a running study shows in the terminal: its progress, its time left and its answer."""

import shutil
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from pair.core.storage.documents import MANIFEST, read_document
from pair.errors import UserError
from pair.study.jobs import lease
from pair.study.jobs.handover import CLEAR_LINE
from pair.study.jobs.job import Job
from pair.study.planning.plan import Plan
from pair.study.planning.status import Command

LIVE_SECONDS, PLAIN_SECONDS = 1, 30
# A plain line waits for this share of the time so far, so that a week's log stays short.
PLAIN_SHARE = 0.1
# The forecast counts as much as this many seconds of finished jobs.
PRIOR_SECONDS = 5


class Progress:
    """Follows one study's jobs. It reads the folders of only those that have been started."""

    def __init__(self, latest: Callable[[], Plan], asked: Iterable[Path]) -> None:
        """`asked` holds the folders that the command is to make. A later plan may add others."""
        self._latest = latest
        self._left_out = set(latest().due) - set(asked)
        self._started: set[Path] = set()
        self._took: dict[Path, tuple[str, float]] = {}
        self._most_running = 1
        self._forecast: tuple[Plan, dict[Path, float]] | None = None

    def note_start(self, folder: Path) -> None:
        self._started.add(folder)

    def line(self) -> str:
        plan, running, failed = self._latest(), {}, 0
        for folder in sorted(self._started.copy() & plan.jobs.keys() - self._took.keys()):
            job = plan.jobs[folder]
            if job.manifest.exists():
                self._took[folder] = job.kind, _seconds_until(job.manifest.stat().st_mtime, job)
            elif lease.is_held(folder):
                running[folder] = _seconds_until(time.time(), job)
            else:
                failed += bool(job.state().failure)
        self._most_running = max(self._most_running, len(running))
        due = (each for each in plan.due if each not in self._left_out and each not in self._took)
        left = [plan.jobs[folder] for folder in due]

        parts = [f"{len(self._took)} of {len(self._took) + len(left)} jobs done"]
        parts += [f"{failed} failed"] if failed else []
        # Until the probe has passed, neither the sizes nor the number of jobs at a time is known.
        if left and not any(job.prepares or job.kind in ("preflight", "probe") for job in left):
            expected = self._expected(plan)
            seconds = seconds_left(left, expected, self._took, running, self._most_running)
            parts += [] if seconds is None else [f"about {_duration(seconds)} left"]
        names = [plan.jobs[folder].name for folder in running]
        more = [f"{len(names) - 2} more"] if len(names) > 2 else []
        now = f". Now: {'; '.join([*names[:2], *more])}" if names else ""
        return f"{plan.study.study}: {', '.join(parts)}{now}"

    def _expected(self, plan: Plan) -> dict[Path, float]:
        if self._forecast is None or self._forecast[0] is not plan:
            self._forecast = plan, {}
            # Importing it takes a while, which the start of a study should not wait for.
            from pair.study.forecast.cost import Forecast

            with suppress(UserError):
                if (forecast := Forecast(plan)).is_timed:
                    # On a GPU, it leaves out the small jobs that need none.
                    seconds = dict.fromkeys(plan.jobs, float(PRIOR_SECONDS))
                    seconds |= {one.job.folder: 3600 * one.elapsed_hours for one in forecast.works}
                    self._forecast = plan, seconds
        return self._forecast[1]


def seconds_left(
    left: Sequence[Job],
    expected: Mapping[Path, float],
    took: Mapping[Path, tuple[str, float]],
    running: Mapping[Path, float],
    at_a_time: int,
) -> float | None:
    """The forecast, corrected by the finished jobs of each kind, or else by all finished jobs."""
    if not left or not expected:
        return None
    sums: dict[str | None, list[float]] = defaultdict(lambda: [PRIOR_SECONDS, PRIOR_SECONDS])
    for folder, (kind, seconds) in took.items():
        for each in (kind, None) if folder in expected else ():
            sums[each][0] += seconds
            sums[each][1] += expected[folder]

    def remaining(job: Job) -> float:
        actual, forecast = sums.get(job.kind) or sums[None]
        whole, spent = expected[job.folder] * actual / forecast, running.get(job.folder, 0)
        return max(whole - spent, spent / 10)

    each_job = list(map(remaining, left))
    return max(sum(each_job) / at_a_time, *each_job)


class Display:
    """One live line on a terminal, and elsewhere a plain line now and then."""

    def __init__(self, line: Callable[[], str], stream: TextIO) -> None:
        self._line, self._stream, self._is_live = line, stream, stream.isatty()
        self._stopped, self._writing = threading.Event(), threading.Lock()

    def start(self) -> None:
        threading.Thread(target=self._follow, daemon=True).start()

    def show(self) -> None:
        line = self._line()
        with self._writing:
            if self._stopped.is_set():
                return
            if self._is_live:
                # A line that wraps could not be overwritten.
                self._write(f"{CLEAR_LINE}{line[: shutil.get_terminal_size().columns - 1]}\r")
            else:
                self._write(f"{time.strftime('%b %d %H:%M')} {line}\n")

    def clear(self) -> None:
        """Make room for other output."""
        if self._is_live:
            with self._writing:
                self._write(CLEAR_LINE)

    def stop(self) -> None:
        self._stopped.set()
        self.clear()

    def _follow(self) -> None:
        began = time.monotonic()
        while not self._stopped.wait(self._pause(time.monotonic() - began)):
            # A job may be replacing a file that this reads.
            with suppress(OSError, UserError):
                self.show()

    def _pause(self, elapsed: float) -> float:
        if self._is_live:
            return min(30, max(LIVE_SECONDS, elapsed / 1000))
        return min(3600, max(PLAIN_SECONDS, PLAIN_SHARE * elapsed))

    def _write(self, text: str) -> None:
        self._stream.write(text)
        self._stream.flush()


def closing_words(plan: Plan, command: Command) -> Iterator[str]:
    """The answer of the study's report, if that is up to date."""
    link = plan.root / "report"
    if link.resolve() != plan.links[link].resolve() or not (link / MANIFEST).exists():
        return
    verdict = read_document(link / "verdict.json")
    yield "\n" + verdict["recommendation"]
    if words := verdict.get("next_config"):
        yield f"To do so, {command(*words)}"
    yield f"The report is {link / 'index.html'}"


def _seconds_until(moment: float, job: Job) -> float:
    return max(0, moment - (job.state().began or moment))


def _duration(seconds: float) -> str:
    if seconds < 55:
        return f"{max(10, round(seconds, -1)):.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} hours" if seconds < 48 * 3600 else f"{seconds / 86400:.1f} days"
