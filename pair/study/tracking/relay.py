"""Logs the steps that a training job writes to its input. It prints only why it failed.

It is a process, and not a thread, so that the job can end it when a call to W&B never returns.
"""

import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from pair.study.config.schema import Tracking
from pair.study.tracking.destination import Destination
from pair.study.tracking.live import FINISH_SECONDS
from pair.study.tracking.runs import RunSpec, step_metrics


def relay(lines: Iterable[str]) -> None:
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
    destination.confirm(spec, rows, FINISH_SECONDS / 2)


if __name__ == "__main__":
    try:
        relay(sys.stdin)
    except Exception as error:
        print(" ".join(str(error).split()) or repr(error), flush=True)
        # W&B's exit handlers would wait for the server that has just failed.
        os._exit(1)
