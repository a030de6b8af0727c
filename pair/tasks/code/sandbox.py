"""Starts `runner.py` inside bubblewrap, with no network, no host files and tight limits."""

import json
import os
import select
import shutil
import signal
import site
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, Literal

from pair.errors import UserError, require
from pair.tasks.code.watch import SandboxFault, Watch

NOBODY = "65534"
FILE_BYTES = 64 * 2**20
PROCESSES = 8
WALL_PER_CPU_SECOND = 4
START_SECONDS = 5
SYSTEM = ("/usr", "/bin", "/lib", "/lib64", "/etc/ld.so.cache")
PACKAGES = ("numpy", "sortedcontainers")
PYTEST = ("pytest", "_pytest", "py", "pluggy", "iniconfig", "packaging", "pygments")
BOTH_ENDS = ["proxies.py", "values.py", "wire.py", "surroundings.py", "peer.py"]
MODULES = {
    "script": ["supervisor.py"],
    "call": ["supervisor.py"],
    "serve": [*BOTH_ENDS, "server.py"],
    "judge": [*BOTH_ENDS, "link.py", "judge.py"],
}
"""What each of the runner's roles needs from this folder."""
ENVIRONMENT = {
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    # An arena for each thread, or a thread for each core, would use up the address space.
    "MALLOC_ARENA_MAX": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
}
OUT_OF_TIME = {128 + number for number in (signal.SIGPROF, signal.SIGXCPU)}
# The hard limit on processor time sends SIGKILL, but so does a kernel that is short of memory.
KILLED = {128 + number for number in (signal.SIGKILL, signal.SIGTERM)}
Ending = Literal["success", "failure", "timeout", "disturbed"]
"""A program that was killed or stopped is `disturbed`. It or the machine may have done that."""


@dataclass(frozen=True)
class SandboxLimits:
    seconds: float
    """CPU time for one case."""
    memory_mb: int

    def wall_seconds(self, cases: int = 1) -> float:
        """The limit on what a `Watch` counts."""
        return START_SECONDS + WALL_PER_CPU_SECOND * self.seconds * cases


@dataclass(frozen=True)
class CaseRun:
    ending: Ending
    output: str = ""


class Sandbox:
    """A running job. Killing its process group ends everything in it, detached or not."""

    def __init__(self, process: subprocess.Popen[bytes], orders: IO[bytes]) -> None:
        self._process = process
        self._orders = orders
        self.pid = process.pid

    def began(self) -> bool:
        """Whether the job started. The runner empties and closes its orders file just before."""
        return os.fstat(self._orders.fileno()).st_size == 0

    def kill(self) -> None:
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def wait(self) -> int:
        return self._process.wait()

    def ends_within(self, seconds: float) -> bool:
        try:
            self._process.wait(seconds)
        except subprocess.TimeoutExpired:
            return False
        return True


def ending_of(code: int | None, watch: Watch) -> Ending:
    """The exit code is None if the watch's limit came first."""
    if code is None:
        return "disturbed" if watch.saw_stop else "timeout"
    if code < 0:
        raise SandboxFault(f"a sandbox died: signal {-code}")
    if code in KILLED:
        return "disturbed"
    return "timeout" if code in OUT_OF_TIME else "failure" if code else "success"


class SharedSandbox:
    """Runs one program on one input after another. `supervisor.py` is the other end."""

    def __init__(
        self, job: dict[str, Any], limits: SandboxLimits, stderr: IO[Any] | int = subprocess.DEVNULL
    ) -> None:
        self._job, self._limits, self._stderr = job, limits, stderr
        self._running = ExitStack()
        self._channel: socket.socket | None = None
        self.watch = Watch()

    def run(self, given: str) -> CaseRun:
        channel = self._channel or self._start()
        limit = self.watch.seconds + self._limits.wall_seconds()
        with file_of(given) as stdin, file_of("") as stdout:
            began = reply = b""
            with suppress(ConnectionError):
                socket.send_fds(channel, [b"case"], [stdin.fileno(), stdout.fileno()])
                if self._answers(channel, limit) and (began := channel.recv(16)):
                    if not self._answers(channel, limit):
                        self.close()
                        return CaseRun(ending_of(None, self.watch))
                    reply = channel.recv(16)
            if not reply:
                raise SandboxFault("a sandbox died" if began else "a sandbox did not start")
            code, is_untouched = map(int, reply.split())
            if not is_untouched:
                self.close()
            if code:
                # On a full disk this raises, as the program's own output will have.
                with file_of("room"):
                    return CaseRun(ending_of(code, self.watch))
            return CaseRun("success", text_of(stdout))

    def close(self) -> None:
        self._running.close()
        self._channel = None

    def _answers(self, channel: socket.socket, limit: float) -> bool:
        waiting = select.poll()
        waiting.register(channel, select.POLLIN)
        while self.watch.seconds <= limit:
            is_ready = waiting.poll(1000 * self.watch.until_next_look())
            self.watch.look()
            if is_ready:
                return True
        return False

    def _start(self) -> socket.socket:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._running.enter_context(ours)
        # Python sets up its streams for the kind of file that it finds at its start.
        with theirs, file_of("") as empty:
            job = self._job | {"channel": theirs.fileno()}
            sandbox = self._running.enter_context(
                launched(job, self._limits, empty, empty, self._stderr)
            )
        self.watch.roots = [sandbox.pid]
        self._channel = ours
        return ours


@contextmanager
def launched(
    job: dict[str, Any],
    limits: SandboxLimits,
    stdin: IO[Any] | int,
    stdout: IO[Any] | int,
    stderr: IO[Any] | int = subprocess.DEVNULL,
    cases: int = 1,
    extra_packages: tuple[str, ...] = (),
) -> Iterator[Sandbox]:
    bounds = {
        "seconds": limits.seconds,
        "total_seconds": limits.seconds * cases,
        "memory": limits.memory_mb * 2**20,
        "file": FILE_BYTES,
        "processes": PROCESSES,
    }
    folders = sorted({str(path.parent) for path in package_paths(*extra_packages)})
    channels = [job["channel"]] if "channel" in job else []
    files = MODULES[job["role"]]
    modules = {f"{__package__}.{Path(file).stem}": source_of(file) for file in files}
    with file_of(json.dumps([bounds, folders, modules, job])) as orders:
        process = subprocess.Popen(
            [*command(*extra_packages, supervised=bool(channels)), str(orders.fileno())],
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            pass_fds=[orders.fileno(), *channels],
            start_new_session=True,
            env=ENVIRONMENT,
        )
        sandbox = Sandbox(process, orders)
        try:
            yield sandbox
        finally:
            sandbox.kill()
            sandbox.wait()


def require_sandbox() -> None:
    """Runs a trivial program in the sandbox, or says what is missing."""
    job = {"role": "script", "code": f"import {', '.join(PACKAGES)}; print(6 * 7)"}
    with file_of("") as errors:
        run, sandbox = CaseRun("failure"), SharedSandbox(job, SandboxLimits(10, 1024), errors)
        with closing(sandbox), suppress(SandboxFault):
            run = sandbox.run("")
        said = text_of(errors).strip()
    if "42" not in run.output.splitlines():
        cause = said.rpartition("\n")[2] or "no output"
        raise UserError(
            f"the sandbox for code does not start ({cause}): install bubblewrap 0.8 or later "
            "and enable unprivileged user namespaces; see docs/sandbox.md"
        )


def command(*extra_packages: str, supervised: bool = False) -> list[str]:
    bwrap = program("bwrap", "bubblewrap")
    python = Path(sys.base_prefix, "bin", "python{}.{}".format(*sys.version_info)).resolve()
    visible = [
        *SYSTEM,
        str(python),
        *libraries(Path(sys.base_prefix)),
        *libraries(python.parents[1]),
    ]
    packages = [str(path) for path in package_paths(*extra_packages)]
    covered = site_packages(Path(sys.base_prefix), python.parents[1])
    isolated = [
        bwrap,
        *("--unshare-all", "--unshare-user", "--disable-userns", "--die-with-parent"),
        *(["--as-pid-1"] if supervised else []),
        *("--cap-drop", "ALL", "--uid", NOBODY, "--gid", NOBODY),
        *("--size", str(FILE_BYTES), "--tmpfs", "/tmp", "--chdir", "/tmp"),
        *read_only(visible),
        *(part for folder in covered for part in ("--tmpfs", folder)),
        *read_only(packages),
        *(part for folder in covered for part in ("--remount-ro", folder)),
        *("--proc", "/proc", "--dev", "/dev", "--remount-ro", "/dev", "--remount-ro", "/"),
        *(str(python), "-S", "-s", "-P", "-c", source_of("runner.py")),
    ]
    if os.getuid() != 0:
        return isolated
    # The kernel exempts root from the process limit, so root first becomes the user `nobody`. The
    # outer sandbox lets that user reach an interpreter in a private folder.
    setpriv = program("setpriv", "util-linux")
    return [
        *(bwrap, "--die-with-parent", "--dir", "/tmp"),
        *read_only([*visible, *packages, bwrap, *libraries(Path(bwrap).parents[1]), setpriv]),
        *("--bind", "/proc", "/proc", "--dev", "/dev"),
        *(setpriv, "--reuid", NOBODY, "--regid", NOBODY, "--clear-groups"),
        *isolated,
    ]


@cache
def package_paths(*extra_packages: str) -> list[Path]:
    """The packages to mount. They keep their paths, by which they find their shared libraries."""
    paths = []
    for name in (*PACKAGES, *extra_packages):
        spec = find_spec(name)
        if spec is None or spec.origin is None:
            raise UserError(f"grading code needs the package {name}: pip install {name}")
        origin = Path(spec.origin)
        path = origin.parent if spec.submodule_search_locations else origin
        paths += [path, path.with_name(f"{name}.libs")]
    return paths


def site_packages(*prefixes: Path) -> list[str]:
    """Every path to site-packages, to be hidden, since it lies inside the interpreter's library."""
    version = "python{}.{}".format(*sys.version_info)
    folders = {os.path.realpath(each) for each in site.getsitepackages([*map(str, prefixes)])}
    folders |= {f"{lib}/{version}/site-packages" for each in prefixes for lib in libraries(each)}
    return sorted(each for each in folders if Path(each).is_dir() and not Path(each).is_symlink())


def libraries(prefix: Path) -> list[str]:
    return [str(prefix / "lib"), str(prefix / "lib64")]


def read_only(paths: list[str]) -> list[str]:
    arguments: list[str] = []
    bound: list[Path] = []
    for path in map(Path, paths):
        if path.exists() and not any(map(path.is_relative_to, bound)):
            arguments += ["--dir", str(path.parent), "--ro-bind", str(path), str(path)]
            bound.append(path)
    return arguments


def program(name: str, package: str) -> str:
    path = shutil.which(name)
    require(
        path is not None,
        f"code is graded only in a sandbox, which needs {name} on Linux: apt install {package}",
    )
    return os.path.realpath(str(path))


@cache
def source_of(file: str) -> str:
    return Path(__file__).with_name(file).read_text(encoding="utf-8")


@contextmanager
def file_of(text: str) -> Iterator[IO[bytes]]:
    """A nameless file. Unlike a pipe it never blocks, and the limit on file size bounds it."""
    with TemporaryFile() as file:
        # So that a solution running as the user `nobody` can open /dev/stdin and /dev/stdout.
        os.fchmod(file.fileno(), 0o666)
        file.write(text.encode(errors="replace"))
        file.seek(0)
        yield file


def text_of(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read(min(FILE_BYTES, os.fstat(file.fileno()).st_size)).decode(errors="replace")
