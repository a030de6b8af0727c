"""Runs one planned job: `python -m pair.steps FOLDER`."""

import logging
import os
import sys
import time
from importlib import import_module
from pathlib import Path

from pair import usercode
from pair.errors import UserError
from pair.workflow.job import Job
from pair.workflow.manifest import write_manifest
from pair.workflow.source import Source

log = logging.getLogger("pair.steps")


def main(folder: Path) -> int:
    job = Job.read(folder)
    _start_logging(job)
    _set_threads(job)
    usercode.pin(job.settings["user_code"])
    code_version = Source().version
    job.manifest.unlink(missing_ok=True)
    log.info("%s job %s starts, with code version %s", job.kind, folder.name, code_version)
    start = time.monotonic()
    try:
        import_module(f"pair.steps.{job.kind}").run(job)
    except UserError as error:
        log.error("%s", " ".join(str(error).splitlines()))
        return 1
    except Exception:
        log.exception("unexpected failure")
        return 1
    write_manifest(job, code_version, time.monotonic() - start)
    log.info("finished")
    return 0


def _start_logging(job: Job) -> None:
    """Everything goes to the job's log; warnings and errors go to the terminal too."""
    file = logging.FileHandler(job.folder / "log.txt", encoding="utf-8")
    file.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    terminal = logging.StreamHandler()
    terminal.setLevel(logging.WARNING)
    terminal.setFormatter(logging.Formatter(f"%(levelname)s in {job.kind}: %(message)s"))
    logging.basicConfig(handlers=[file, terminal])
    logging.getLogger("pair").setLevel(logging.INFO)
    logging.captureWarnings(True)


def _set_threads(job: Job) -> None:
    """Libraries read these as they load. Snakemake sets the first to what it could grant."""
    compute = job.settings["compute"]
    granted = os.environ.setdefault("OMP_NUM_THREADS", str(compute["threads"]))
    compute["threads"] = int(granted)
    for library in ("MKL_NUM", "OPENBLAS_NUM", "POLARS_MAX", "RAYON_NUM"):
        os.environ[f"{library}_THREADS"] = granted


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.exit(main(Path(sys.argv[1])))
