"""Fetches named files from the Hugging Face hub, whole, or says in one line why it cannot."""

import errno
import glob
import logging
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from pair.core.storage.disk import free_bytes, shown
from pair.errors import UserError, first_line, require

log = logging.getLogger(__name__)

LARGE_BYTES = 100 * 2**20
PATIENCE_SECONDS = 10
_SIGN_IN = "sign in with `hf auth login` or HF_TOKEN"
_ELSEWHERE = "set HF_HUB_CACHE to another folder"
_AGAIN = "give the same command again"
_UNWRITABLE = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS)


@dataclass(frozen=True)
class Repository:
    kind: Literal["model", "dataset"]
    name: str
    revision: str | None
    subject: str
    """How a message refers to it."""

    @cached_property
    def commit(self) -> str:
        from huggingface_hub import resolve_revision

        with self._asking():
            return resolve_revision(self.name, repo_type=self.kind, revision=self.revision).resolved

    @property
    def folder(self) -> Path:
        """It may hold files from other downloads too, or only some of this one's."""
        cached_as = f"{self.kind}s--{self.name.replace('/', '--')}"
        return cache_folder() / cached_as / "snapshots" / self.commit

    @cached_property
    def sizes(self) -> dict[str, int]:
        """Of all the commit's files. Only this list can show that a download is whole."""
        from huggingface_hub import RepoFile, get_cached_repo_tree, list_repo_tree
        from huggingface_hub.errors import CachedRepoTreeNotFoundError

        name, kind, commit, otherwise = self.name, self.kind, self.commit, ""
        listed: list[object]
        if self.folder.is_dir():
            otherwise = f". If you know the copy in {self.folder} to be whole, name that folder"
        with self._asking(otherwise=otherwise):
            try:
                listed = list(get_cached_repo_tree(name, repo_type=kind, revision=commit))
            except CachedRepoTreeNotFoundError:
                listed = list(list_repo_tree(name, repo_type=kind, revision=commit, recursive=True))
        files = {each.path: each.size for each in listed if isinstance(each, RepoFile)}
        return {path: size for path, size in files.items() if _stays_inside(path)}

    def fetch(self, names: Collection[str]) -> list[Path]:
        from huggingface_hub import snapshot_download
        from huggingface_hub.utils import disable_progress_bars

        lacking = self._lacking(names)
        size = sum(self.sizes[name] for name in lacking)
        self._require_room(size)
        if is_large := size >= LARGE_BYTES:
            log.warning("downloading %s of %s to %s", shown(size), self.name, cache_folder())

        def download(chosen: Collection[str], force: bool) -> None:
            if chosen:
                snapshot_download(
                    self.name,
                    repo_type=self.kind,
                    revision=self.commit,
                    allow_patterns=list(map(glob.escape, chosen)),
                    force_download=force,
                )

        with self._asking(is_transfer=True), nullcontext() if is_large else disable_progress_bars():
            download(names, force=False)
            # The client trusts any file in its cache, even one that a copy has cut short.
            download(self._lacking(names), force=True)
            if cut := self._lacking(names):
                raise OSError(f"{cut[0]} does not have its {self.sizes[cut[0]]:,} bytes")
        return [self.folder / name for name in names]

    def bytes_to_fetch(self, is_wanted: Callable[[str], bool]) -> int:
        """For a forecast, so it writes nothing and does not wait long for a silent hub."""
        from huggingface_hub import get_cached_repo_tree, repo_info, resolve_revision

        name, kind, revision = self.name, self.kind, self.revision
        with self._asking():
            try:
                found = repo_info(name, repo_type=kind, revision=revision, timeout=PATIENCE_SECONDS)
                commit = found.sha
            except Exception as error:
                # With no hub, a job would read what the cache holds.
                try:
                    get_cached_repo_tree(name, repo_type=kind, revision=revision)
                except Exception:
                    raise error from error.__cause__
                commit = resolve_revision(
                    name, repo_type=kind, revision=revision, local_files_only=True
                ).resolved
        pinned = replace(self, revision=commit)
        return sum(pinned.sizes[name] for name in pinned._lacking(filter(is_wanted, pinned.sizes)))

    def _lacking(self, names: Iterable[str]) -> list[str]:
        folder = self.folder
        return [name for name in names if _size(folder / name) != self.sizes[name]]

    def _require_room(self, size: int) -> None:
        cache = cache_folder()
        with suppress(OSError):
            free = free_bytes(cache)
            require(
                size <= free,
                f"{self.subject} needs {shown(size)} in {cache}, which has {shown(free)} "
                f"free; {_ELSEWHERE}",
            )

    @contextmanager
    def _asking(self, is_transfer: bool = False, otherwise: str = "") -> Iterator[None]:
        try:
            with retries_in_our_log():
                yield
        # The client passes on the errors of whichever transport it uses, with no common base.
        except Exception as error:
            cause = self._cause(error, is_transfer)
            raise UserError(f"{self.subject} {cause}{otherwise}") from error

    def _cause(self, error: Exception, is_transfer: bool) -> str:
        from huggingface_hub import constants, errors

        chain = [error]
        while isinstance(deeper := chain[-1].__cause__, Exception):
            chain.append(deeper)
        noun, prefix = ("model", "") if self.kind == "model" else ("data set", "datasets/")
        page = f"{constants.ENDPOINT}/{prefix}{self.name}"
        for each in chain:
            if isinstance(each, errors.HFValidationError):
                return f"is not a folder, nor a name on the hub, such as owner/{self.kind}"
            if isinstance(each, errors.GatedRepoError):
                return f"is gated: ask for access at {page}, and {_SIGN_IN} as that account"
            if isinstance(each, errors.RevisionNotFoundError):
                return f"has no revision {self.revision!r}; set revision to one shown at {page}"
            if isinstance(each, errors.HfHubHTTPError):
                status, said = each.response.status_code, each.server_message or "no reason given"
                # The hub gives 401 both for a bad token and for a name that it will not show.
                is_hidden = status == 401 or isinstance(each, errors.RepositoryNotFoundError)
                if is_hidden and not re.search("token|credentials", said, re.IGNORECASE):
                    return (
                        f"is not on this machine, and the hub shows no {noun} of that name; check "
                        f"its spelling, or if it is private, {_SIGN_IN}"
                    )
                remedies = {
                    401: f"{_SIGN_IN}, with a valid token",
                    403: "check that your token may read it",
                    429: f"wait a few minutes, or {_SIGN_IN} for a higher limit",
                }
                remedy = remedies.get(status, f"{_AGAIN} later")
                return (
                    f"was refused by the hub ({status}: {' '.join(said.split())[:200]}); {remedy}"
                )
            if (number := _error_number(each)) in _UNWRITABLE:
                cause = os.strerror(number)
                return f"cannot be written to {cache_folder()} ({cause}); {_ELSEWHERE}"
        if constants.HF_HUB_OFFLINE:
            return (
                f"is not in {cache_folder()}, or is not known to be whole there, and "
                "HF_HUB_OFFLINE is set; unset it once, on a machine with a network"
            )
        detail = first_line(chain[-1]) or type(chain[-1]).__name__
        if is_transfer:
            return f"was cut off as it downloaded ({detail}); {_AGAIN}, which keeps finished files"
        return (
            f"cannot be fetched, since {constants.ENDPOINT} did not answer ({detail}); check the "
            "network or the proxy"
        )


@contextmanager
def retries_in_our_log() -> Iterator[None]:
    """The client warns of every retry, which would bury the cause in a terminal.

    Threads that ask at once need one use of this around them all.
    """
    from huggingface_hub.utils.logging import get_logger

    client = get_logger()
    before = client.handlers, client.propagate
    client.handlers, client.propagate = [_ToOurLog()], False
    try:
        yield
    finally:
        client.handlers, client.propagate = before


class _ToOurLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        log.info("%s", record.getMessage())


def cache_folder() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE).expanduser().resolve()


def _error_number(error: Exception) -> int:
    """0 if it has none. hf_xet gives it only in its text."""
    quoted = re.search(r"\(os error (\d+)\)", str(error))
    return getattr(error, "errno", None) or (int(quoted[1]) if quoted else 0)


def _size(path: Path) -> int | None:
    return path.stat().st_size if path.is_file() else None


def _stays_inside(name: str) -> bool:
    return not (Path(name).is_absolute() or ".." in Path(name).parts)
