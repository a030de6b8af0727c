"""Hands a training job's steps to a process that talks to W&B, so that W&B cannot hold it up.

W&B's own background service is not enough: `init` waits for the server and then raises, and `log`
raises if the service has died and blocks, with no timeout, if it has stalled. The relay is a
process, and not a thread, so that the job can end it when a call to W&B never returns.
"""

import json
import logging
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from queue import SimpleQueue
from threading import Lock, Thread
from typing import Any

from pair.study.config.schema import Tracking
from pair.study.kinds.train import TrainJob
from pair.study.tracking.runs import RunSpec, arm_run, step_metrics

log = logging.getLogger(__name__)

RELAY = (sys.executable, "-m", "pair.study.tracking.live")
FINISH_SECONDS, CONFIRM_SECONDS = 10.0, 5.0

StepRow = dict[str, Any]


@contextmanager
def live_metrics(
    job: TrainJob, leads: bool, earlier: Sequence[StepRow]
) -> Iterator[Callable[[StepRow], None]]:
    """Yield the function that takes each new step. `earlier` holds a resumed job's steps."""
    if not (leads and job.wandb.live):
        yield lambda row: None
        return
    feed = _Feed(job)
    for row in earlier:
        feed.send(row)
    exit_code = 1
    try:
        yield feed.send
        exit_code = 0
    finally:
        feed.close(exit_code)


class _Feed:
    def __init__(self, job: TrainJob) -> None:
        self._messages: SimpleQueue[dict[str, Any]] = SimpleQueue()
        self._relay: subprocess.Popen[str] | None = None
        self._warned = Lock()
        self._thread = Thread(target=self._serve, args=(job,), daemon=True)
        self._thread.start()

    def send(self, row: StepRow) -> None:
        if self._thread.is_alive():
            self._messages.put({"row": dict(row)})

    def close(self, exit_code: int) -> None:
        self._messages.put({"exit_code": exit_code})
        self._thread.join(FINISH_SECONDS)
        if self._thread.is_alive():
            self._warn(f"no answer within {FINISH_SECONDS:g} seconds")
        if self._relay:
            self._relay.kill()

    def _serve(self, job: TrainJob) -> None:
        try:
            message = _opening(job)
            self._relay = relay = subprocess.Popen(
                RELAY,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
            )
            assert relay.stdin and relay.stdout
            with suppress(BrokenPipeError), relay.stdin as pipe:
                while True:
                    print(json.dumps(message, default=float), file=pipe, flush=True)
                    if "exit_code" in message:
                        break
                    message = self._messages.get()
            with relay.stdout as pipe:
                cause = pipe.readline().strip()
            if cause or relay.wait():
                self._warn(cause or f"its process ended with status {relay.returncode}")
        except Exception as error:
            self._warn(repr(error))

    def _warn(self, cause: str) -> None:
        if self._warned.acquire(blocking=False):
            log.warning("live metrics stopped, and `publish` can send the rest: %s", cause)


def _opening(job: TrainJob) -> dict[str, Any]:
    root, labels = job.folder.parents[2], job.labels
    job_type = "trial" if labels.trial else "train"
    spec = arm_run(labels.study, labels.arm, job_type, job.folder, job.stored_settings)
    return {"root": str(root), "wandb": asdict(job.wandb), "run": asdict(spec)}


def relay(lines: Iterable[str]) -> None:
    """Log the steps that a training job writes. The process prints only why it failed."""
    # Imported here, so that W&B is never loaded into the training job.
    from pair.study.tracking.destination import Destination

    messages = map(json.loads, lines)
    opening = next(messages)
    destination = Destination(Path(opening["root"]), Tracking(**opening["wandb"]))
    spec = RunSpec(**opening["run"])
    run = destination.open(spec, FINISH_SECONDS)
    # The input of a killed job ends with no exit code.
    held, rows, exit_code = destination.rows_held(spec.id), [], 1
    for index, message in enumerate(messages):
        if "exit_code" in message:
            exit_code = message["exit_code"]
            break
        rows.append(step_metrics(message["row"]))
        if index >= held:
            destination.log_row(run, index, rows[-1])
    run.finish(exit_code)
    destination.receipts.write(f"run-{run.id}", {"rows": max(held, len(rows))})
    destination.confirm(spec, rows, CONFIRM_SECONDS)


def main() -> None:
    try:
        relay(sys.stdin)
    except Exception as error:
        print(" ".join(str(error).split()) or repr(error), flush=True)
        # W&B's exit handlers would wait for the server that has just failed.
        os._exit(1)


if __name__ == "__main__":
    main()
