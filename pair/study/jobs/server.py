"""One start-up for many small jobs: a server imports their libraries once, and forks the jobs.

Importing torch and transformers takes longer than most jobs of a small study. `handover.py` starts
this server, and is the other end of its socket.
"""

import gc
import json
import logging
import os
import shutil
import signal
import socket
import sys
import threading
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from socketserver import BaseRequestHandler, ForkingMixIn, UnixStreamServer
from typing import Any

from pair.study.jobs import runner
from pair.study.jobs.job import Job, has_local_gpu

# torch and transformers import these only when a model is first loaded or trained.
_LATE_IMPORTS = (
    "torch._dynamo",
    "transformers.modeling_layers",
    "transformers.models.auto.modeling_auto",
    "transformers.models.auto.tokenization_auto",
)


def survives_fork(job: Job) -> bool:
    """Thread pools and CUDA do not, and the server's libraries have loaded with one thread."""
    is_vllm = job.cache_key.get("generation.engine") == "vllm"
    is_single = job.compute.threads == job.compute.ranks == 1
    return is_single and not is_vllm and not has_local_gpu(job.compute)


def has_worker_threads() -> bool:
    """A fork would wait for them for ever. No job waits for an allocator's or a cleaner's."""
    names = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
    return sum(not name.startswith(("jemalloc", "polars-ooc-clea")) for name in names) > 1


class JobServer(ForkingMixIn, UnixStreamServer):
    max_children = sys.maxsize
    order: dict[str, Any]

    def __init__(self, listener: socket.socket, parent: int) -> None:
        super().__init__(listener.getsockname(), ForkedJob, bind_and_activate=False)
        self.socket, self._parent = listener, parent

    def verify_request(self, request: Any, _: Any) -> bool:
        """Import what the job needs. One that is refused runs by itself, and shows any fault."""
        try:
            with request.makefile("rb") as lines:
                self.order = json.loads(lines.readline())
            job = Job.read(Path(self.order["directory"], self.order["folder"]))
            if job.reused_from or not survives_fork(job):
                return False
            runner.import_libraries(type(job))
            for module in _LATE_IMPORTS if "transformers" in sys.modules else ():
                import_module(module)
            gc.freeze()
            return not has_worker_threads()
        except Exception:
            return False

    def service_actions(self) -> None:
        super().service_actions()
        if os.getppid() != self._parent:
            shutil.rmtree(Path(self.socket.getsockname()).parent, ignore_errors=True)
            os._exit(0)


class ForkedJob(BaseRequestHandler):
    server: JobServer

    def handle(self) -> None:
        self._stand_in_for_client()
        try:
            status = runner.main(Path(self.server.order["folder"]))
        except SystemExit as ending:
            status = ending.code if isinstance(ending.code, int) else 1
        logging.shutdown()
        sys.stdout.flush()
        self.request.sendall(b"%d\n" % status)

    def _stand_in_for_client(self) -> None:
        self.server.socket.close()
        self.request.sendall(b"ready\n")
        for number, descriptor in enumerate(socket.recv_fds(self.request, 1, 3)[1]):
            os.dup2(descriptor, number)
            os.close(descriptor)
        os.chdir(self.server.order["directory"])
        os.environ.clear()
        os.environ.update(self.server.order["environment"])
        # A user's code that draws from a global generator must not repeat in every job.
        if "numpy.random" in sys.modules:
            sys.modules["numpy.random"].seed()
        if "torch" in sys.modules:
            sys.modules["torch"].default_generator.seed()
        gc.enable()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=self._end_with_client, daemon=True).start()

    def _end_with_client(self) -> None:
        with suppress(OSError):
            self.request.recv(1)
        os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.disable()
    JobServer(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2])).serve_forever(0.2)
